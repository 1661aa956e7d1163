package hibernate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/failpoint"
)

// How long open requests get to finish: before a commanded sleep gives up, before an app is
// stopped all the same, and on a release that has been replaced. stopGrace is then the app's own.
const (
	sleepPatience  = 10 * time.Second
	drainPatience  = 30 * time.Second
	retirePatience = 15 * time.Minute
	stopGrace      = 10 * time.Second
)

// Sleep puts an app at least as deep asleep as asked. It fails rather than cut a request short.
func (m *Manager) Sleep(ctx context.Context, id string, to app.State) error {
	own := m.own
	switch to {
	case app.Paused, app.Hibernated:
	case app.Archived:
		own = m.ownCheckpoints
	default:
		return app.Mark(app.ErrInvalid, fmt.Errorf("an app cannot sleep to %q: choose paused, hibernated or archived", to))
	}
	return own(ctx, id, func(ctx context.Context, o *owned) error {
		o.reap()
		if inst := o.e.vm.Load(); inst != nil && !inst.drain(ctx, sleepPatience) {
			inst.reopen()
			_, why := inst.door.visitors()
			return app.Mark(app.ErrInvalid, fmt.Errorf("%s stays awake for %s: try again when that has ended", o.rec.Name, why))
		}
		o.e.mu.Lock()
		o.e.commanded = true
		o.e.mu.Unlock()
		if err := o.sleep(ctx, to, "by command", false); err != nil || to != app.Archived {
			return err
		}
		return m.archive(ctx, "by command", o.held)
	})
}

// drain shuts the door and reports whether those inside have left in time.
func (inst *instance) drain(ctx context.Context, patience time.Duration) bool {
	empty := inst.door.shut()
	select {
	case <-empty:
		return true
	case <-inst.ctx.Done():
		return true
	case <-ctx.Done():
	case <-time.After(patience):
	}
	return false
}

// reopen undoes a drain. The door of a paused VM stays shut, so that a visit wakes it.
func (inst *instance) reopen() {
	if !inst.paused.Load() {
		inst.door.open()
	}
}

// sleep pauses a VM whose door is shut and, for a deeper state, deletes it. If the snapshot
// cannot be saved, the app runs on.
func (o *owned) sleep(ctx context.Context, to app.State, why string, trim bool) error {
	inst := o.e.vm.Load()
	if inst == nil || inst.paused.Load() && to == app.Paused {
		return nil
	}
	start := time.Now()
	if !inst.paused.Load() {
		if err := o.m.needSomeDisk(); err != nil {
			inst.reopen()
			return fmt.Errorf("%s could not be put to sleep: %w", o.rec.Name, err)
		}
		if _, err := inst.rest(context.WithoutCancel(ctx), trim); err != nil {
			err = explainFullDisk(fmt.Errorf("%s could not be put to sleep: %w", o.rec.Name, err))
			o.event("sleep-failed", err.Error())
			inst.carryOn()
			if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
				inst.spared.set(time.Now().Add(restlessGrace))
			}
			return err
		}
	}
	if to != app.Paused {
		to = app.Hibernated
		o.drop()
	}
	o.event(string(to), fmt.Sprintf("%s, in %.1f ms", why, app.Milliseconds(time.Since(start))))
	return nil
}

// rest stops the guest, makes its memory and disks durable, and writes the mark.
func (inst *instance) rest(ctx context.Context, trim bool) (*storage.Mark, error) {
	inst.door.closeIdle()
	inst.hook(ctx, "before_sleep", inst.release.Config.Hooks.BeforeSleep)
	if err := inst.settle(ctx, trim); err != nil {
		return nil, err
	}
	inst.standBy(ctx)
	mark, err := inst.freeze(ctx)
	if err != nil {
		return nil, err
	}
	failpoint.Reach(failpoint.SleepSaved)
	if err := inst.files.Flush(); err != nil {
		return nil, err
	}
	failpoint.Reach(failpoint.SleepFlushed)
	if err := inst.dir.WriteMark(inst.files.Image, mark); err != nil {
		return nil, err
	}
	failpoint.Reach(failpoint.SleepMarked)
	inst.mark = mark
	inst.paused.Store(true)
	inst.watch.paused(mark.Time)
	return mark, nil
}

// settle has the guest hand over its log and write out its files.
func (inst *instance) settle(ctx context.Context, trim bool) error {
	ctx, cancel := inst.patient(ctx)
	defer cancel()
	inst.logs.stop()
	unread, err := inst.vm.Guest().Settle(ctx)
	if err == nil && (unread || trim) {
		inst.logs.drain(ctx)
		err = inst.vm.Guest().Sync(ctx, trim)
	}
	return err
}

// standBy has the guest do now what it can of its next wake.
func (inst *instance) standBy(ctx context.Context) {
	port := inst.release.Config.Port
	if inst.release.Config.Hooks.AfterWake != "" {
		port = 0 // the hook may call an app that serves one connection at a time
	}
	inst.vm.StandBy(ctx, port)
	inst.vm.AwaitQuiet()
}

// takeStanding offers the first visitor the connection that standBy made.
func (inst *instance) takeStanding() {
	port := inst.release.Config.Port
	if conn := inst.vm.Standing(port); conn != nil {
		inst.door.offer(conn, port)
	}
}

// freeze stops the guest and brings all of its state into its files and the mark.
func (inst *instance) freeze(ctx context.Context) (*storage.Mark, error) {
	ctx, cancel := context.WithTimeout(ctx, streamingPatience)
	defer cancel()
	if err := inst.vm.Pause(ctx); err != nil {
		return nil, err
	}
	mark := inst.files.NewMark()
	mark.URL = inst.url
	var err error
	mark.Snapshot, err = inst.vm.Save(ctx)
	return mark, err
}

// thaw continues a guest that was stopped for a moment. A VM that cannot go on is ended.
func (inst *instance) thaw() {
	ctx, cancel := inst.patient(context.Background())
	defer cancel()
	if err := inst.vm.Resume(ctx); err != nil {
		inst.vm.Kill()
	}
}

// catchUp follows thaw: it corrects the guest's clock, and takes up its log again.
func (inst *instance) catchUp() {
	ctx, cancel := inst.patient(context.Background())
	defer cancel()
	_ = inst.vm.Guest().Wake(ctx, false) // a guest that does not answer has worse trouble than its clock
	inst.logs.start(inst.files.Flatten)
	inst.vm.Served() // no visitor is waiting, so the pool need not
}

// carryOn undoes a sleep that failed part of the way.
func (inst *instance) carryOn() {
	if err := inst.dir.ClearMark(inst.files.Image); err != nil {
		inst.vm.Kill() // it must not change under a mark that may be valid
		return
	}
	inst.thaw()
	inst.catchUp()
	inst.takeStanding()
	inst.hook(context.Background(), "after_wake", inst.release.Config.Hooks.AfterWake)
	inst.door.open()
}

// hibernateOrKill leaves the app with no VM, whatever is open on it.
func (o *owned) hibernateOrKill(ctx context.Context, patience time.Duration) error {
	o.reap()
	if inst := o.e.vm.Load(); inst != nil && !inst.drain(ctx, patience) {
		inst.door.cut()
	}
	err := o.sleep(ctx, app.Hibernated, "to stop it here", false)
	o.drop()
	return err
}
