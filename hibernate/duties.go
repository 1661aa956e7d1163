package hibernate

import (
	"context"
	"errors"
	"time"

	"torpor/app"
)

// duty is something that happens to an app by itself.
type duty struct {
	name string
	// due says when, or gives the zero time. It is called with e.mu held, and does no I/O.
	due func(m *Manager, e *entry, rec *app.Record) time.Time
	run func(m *Manager, ctx context.Context, e *entry) error
}

const dutyCount = 9

func duties() [dutyCount]duty {
	return [...]duty{
		{"sleep when idle", idleDue, (*Manager).idleStep},
		{"archive when idle", archiveDue, (*Manager).archiveIdle},
		{"stay on", alwaysOnDue, (*Manager).wakeAlwaysOn},
		{"run cron entries", cronDue, (*Manager).runCron},
		{"take a scheduled checkpoint", checkpointDue, (*Manager).scheduledCheckpoint},
		{"upload and prune checkpoints", uploadDue, (*Manager).uploadBehind},
		{"record the live release", announceDue, (*Manager).announceLive},
		{"expire the preview", previewDue, (*Manager).expirePreview},
		{"purge the removed app", purgeDue, (*Manager).purge},
	}
}

// dutyBackOff is the wait after a duty has failed.
const dutyBackOff = 10 * time.Second

// agenda is an entry's one timer, with what it needs to set it.
type agenda struct {
	timer     *time.Timer
	running   [dutyCount]bool
	notBefore [dutyCount]int64 // Unix nanoseconds
	commanded bool             // it was told to sleep, which outranks always_on
	cron      *cronState
}

// schedule starts the duties that are due, and sets the timer for the next. Since a duty's time
// is worked out again when the timer fires, visits need not touch it.
func (m *Manager) schedule(e *entry) {
	rec, err := m.mine(e.id)
	if err != nil || rec.Release.Generation == "" || m.ctx.Err() != nil {
		e.stopTimer()
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	var next time.Time
	for i, d := range duties() {
		due := d.due(m, e, rec)
		if due.IsZero() || e.running[i] {
			continue
		}
		if due = latest(due, time.Unix(0, e.notBefore[i])); due.After(time.Now()) {
			next = earliest(next, due)
		} else {
			e.running[i] = m.background(func() { m.perform(e, i, d, rec.Name) })
		}
	}
	switch {
	case next.IsZero():
	case e.timer == nil:
		e.timer = time.AfterFunc(time.Until(next), func() { m.schedule(e) })
	default:
		e.timer.Reset(time.Until(next))
	}
}

func (m *Manager) perform(e *entry, i int, d duty, name string) {
	err := d.run(m, m.ctx, e)
	rest := 10 * time.Millisecond
	if err != nil && m.ctx.Err() == nil && !errors.Is(err, app.ErrMoved) {
		m.Log.Warn("could not "+d.name, "app", name, "error", err)
		rest = dutyBackOff
	}
	e.mu.Lock()
	e.running[i], e.notBefore[i] = false, time.Now().Add(rest).UnixNano()
	e.mu.Unlock()
	m.schedule(e)
}

func (e *entry) stopTimer() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer != nil {
		e.timer.Stop()
	}
}

// atOnce is a due time that has passed.
var atOnce = time.Unix(1, 0)

func alwaysOnDue(_ *Manager, e *entry, rec *app.Record) time.Time {
	inst := e.vm.Load()
	if !rec.Release.Config.AlwaysOn || !rec.Removed.IsZero() || e.commanded || inst != nil && !inst.paused.Load() {
		return time.Time{}
	}
	return latest(atOnce, e.retryAt)
}

func (m *Manager) wakeAlwaysOn(ctx context.Context, e *entry) error {
	return m.inside(ctx, e.id, "always_on", func(context.Context, *instance) error { return nil })
}
