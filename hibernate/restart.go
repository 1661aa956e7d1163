package hibernate

import (
	"context"
	"errors"

	"torpor/app"
)

// shutDown lets the app's processes exit and write out what they hold.
func (inst *instance) shutDown(ctx context.Context) error {
	inst.door.cut()
	ctx, cancel := inst.patient(context.WithoutCancel(ctx))
	defer cancel()
	err := inst.vm.Guest().Stop(ctx, stopGrace)
	inst.logs.drain(ctx)
	return err
}

// Restart boots an app from its disks.
func (m *Manager) Restart(ctx context.Context, id string) error {
	return m.own(ctx, id, func(ctx context.Context, o *owned) error {
		o.reap()
		// Waking a sleeping app lets it exit in good order too.
		if o.e.vm.Load() != nil || o.e.summary().restorable {
			if _, err := o.wake(ctx, "torpor restart", startStopwatch()); err == nil {
				inst := o.e.vm.Load()
				inst.drain(ctx, sleepPatience)
				_ = inst.shutDown(ctx) // a hung guest is a reason to restart
			}
		}
		o.drop()
		ledger, err := o.ledger(ctx)
		if err != nil {
			return err
		}
		if err := errors.Join(o.claim(ctx), o.dir.ClearMark(ledger.Live)); err != nil {
			return err
		}
		ledger.Live.MarkIn = ""
		delete(ledger.Live.Files, app.MemoryFile)
		o.event("restart", "by command")
		_, err = o.wake(m.ctx, "torpor restart", startStopwatch())
		return err
	})
}
