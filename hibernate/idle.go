package hibernate

import (
	"context"
	"sync"
	"time"

	"torpor/app"
	"torpor/internal/wait"
	"torpor/runtime/guest"
)

const (
	// After its last request, a guest stays awake at most this long by being busy, or by asking to.
	busyLimit = 15 * time.Minute
	holdLimit = time.Hour
	// A guest is busy if it uses this share of a CPU, or moves this many bytes a second outbound.
	busyCPU   = 0.1
	busyBytes = 256
	// A paused VM's memory is given back after this long.
	reclaimAfter = 20 * time.Second
)

// activityWatch compares two samples of a guest's activity, taken just before it would sleep.
type activityWatch struct {
	mu       sync.Mutex // guards all
	sample   guest.Activity
	sampled  time.Time
	notUntil time.Time // the next look
	reason   string    // why the guest was last found busy
	reclaim  time.Time
}

func (w *activityWatch) reset() { w.paused(time.Time{}) }

func (w *activityWatch) paused(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sampled, w.notUntil, w.reason, w.reclaim = time.Time{}, time.Time{}, "", time.Time{}
	if !at.IsZero() {
		w.reclaim = at.Add(reclaimAfter)
	}
}

func (w *activityWatch) busy() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reason
}

func (w *activityWatch) postpone(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.notUntil = time.Now().Add(d)
}

// quiet takes a sample, and reports whether the guest has been quiet since an earlier one.
func (w *activityWatch) quiet(now guest.Activity, lastUse time.Time, window time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	before, span, comparable := w.sample, time.Since(w.sampled), w.sampled.After(lastUse)
	w.sample, w.sampled, w.notUntil, w.reason = now, time.Now(), time.Now().Add(window), ""
	switch idle := time.Since(lastUse); {
	case now.Held && idle < holdLimit:
		w.reason = "the app holds itself awake"
	case idle >= busyLimit:
		return true
	case !comparable:
	case float64(now.CPU-before.CPU) > busyCPU*float64(span):
		w.reason = "the app is computing"
	case float64(now.Bytes-before.Bytes) > busyBytes*span.Seconds():
		w.reason = "the app is using the network"
	default:
		return true
	}
	return false
}

// glance is how long a guest is watched when its room is wanted before its idle time is up.
const glance = 200 * time.Millisecond

// seemsQuiet watches a guest for a moment.
func (inst *instance) seemsQuiet(lastUse time.Time) bool {
	ctx, cancel := inst.patient(context.Background())
	defer cancel()
	var watch activityWatch
	for {
		activity, err := inst.vm.Guest().Activity(ctx)
		if err != nil {
			inst.spared.set(time.Now().Add(restlessGrace))
			return false
		}
		if watch.quiet(activity, lastUse, glance) {
			return true
		}
		if watch.busy() != "" || wait.For(ctx, glance) != nil {
			inst.spared.set(time.Now().Add(busyGrace))
			return false
		}
	}
}

// after is t plus d, or the zero time if d never passes.
func after(t time.Time, d app.Duration) time.Time {
	if d == app.Never {
		return time.Time{}
	}
	return t.Add(time.Duration(d))
}

// earliest ignores zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// idleSteps gives the idle times after which a VM is paused and deleted, and how long before
// the pause the guest is watched.
func idleSteps(idle app.Idle) (pause, hibernate app.Duration, window time.Duration) {
	hibernate = min(idle.Hibernate, idle.Archive)
	pause = min(idle.Pause, hibernate)
	return pause, hibernate, min(max(time.Duration(pause)/2, 100*time.Millisecond), 5*time.Second)
}

func idleDue(_ *Manager, e *entry, rec *app.Record) time.Time {
	inst := e.vm.Load()
	if inst == nil || rec.Release.Config.AlwaysOn && !inst.paused.Load() {
		return time.Time{}
	}
	pause, hibernate, window := idleSteps(inst.release.Config.Idle)
	inst.watch.mu.Lock()
	defer inst.watch.mu.Unlock()
	if inst.paused.Load() {
		return earliest(after(e.lastUse.get(), hibernate), inst.watch.reclaim)
	} else if pause == app.Never {
		return time.Time{}
	}
	return latest(after(e.lastUse.get(), pause).Add(-window), inst.watch.notUntil)
}

// idleStep takes the next step into sleep that the app's idle time calls for.
func (m *Manager) idleStep(ctx context.Context, e *entry) error {
	return m.with(ctx, e, func(o *owned) error {
		o.reap()
		inst, lastUse := e.vm.Load(), e.lastUse.get()
		if inst == nil {
			return nil
		}
		pause, hibernate, window := idleSteps(inst.release.Config.Idle)
		idle, to := app.Duration(time.Since(lastUse)), app.Paused
		if idle >= hibernate {
			to = app.Hibernated
		}
		if inst.paused.Load() {
			if to == app.Paused {
				inst.watch.reset()
				inst.vm.Reclaim()
			}
			return o.sleep(ctx, to, "idle", false)
		}
		if n, _ := inst.door.visitors(); n > 0 {
			inst.watch.postpone(window)
			return nil
		}
		asked, cancel := inst.patient(ctx)
		defer cancel()
		activity, err := inst.vm.Guest().Activity(asked)
		shut := func() bool { return inst.door.shutIf(func() bool { return e.lastUse.get().Equal(lastUse) }) }
		if err != nil && time.Duration(idle) > busyLimit && shut() {
			return o.hibernateOrKill(ctx, 0)
		} else if err != nil {
			return err
		}
		if !inst.watch.quiet(activity, lastUse, window) || idle < pause || !shut() {
			return nil
		}
		return o.sleep(ctx, to, "idle", true)
	})
}

func archiveDue(_ *Manager, e *entry, rec *app.Record) time.Time {
	if e.vm.Load() != nil || !e.sum.local || len(e.retiring) > 0 {
		return time.Time{}
	}
	return after(e.lastUse.get(), rec.Release.Config.Idle.Archive)
}
