package hibernate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/failpoint"
)

// capture copies the live image, as it is at one instant, into dst.
func (o *owned) capture(ctx context.Context, dst storage.Dir, trim bool) (*storage.Checkpoint, error) {
	o.reap()
	l, err := o.ledger(ctx)
	if err != nil {
		return nil, err
	}
	c := &storage.Checkpoint{Name: checkpointName(), Of: l.Live.ID}
	var sealed *storage.Sealed
	var mark *storage.Mark
	switch inst := o.e.vm.Load(); {
	case inst == nil:
		var done func()
		if sealed, mark, done, err = o.dir.SealAtRest(ctx, l.Live); err != nil {
			break
		}
		defer done()
		// After a crash it has no mark. It is at rest all the same, and need not be copied again.
		if sum := o.e.summary(); sum.exists && l.Live.MarkIn == "" && !mark.Time.Equal(sum.rested) {
			err = o.dir.WriteMark(l.Live, mark)
		}
	case inst.paused.Load():
		mark = inst.mark
		sealed, err = inst.files.Seal()
	default:
		sealed, mark, c.Gap, err = inst.sealRunning(context.WithoutCancel(ctx), trim)
		caughtUp := make(chan struct{})
		go func() { inst.catchUp(); close(caughtUp) }()
		defer func() { <-caughtUp }()
	}
	if err != nil {
		return nil, explainFullDisk(err)
	}
	defer sealed.Release()
	c.Created, c.Rested, c.DiskBytes = time.Now(), mark.Time, sealed.DiskBytes()
	failpoint.Reach(failpoint.CopySealed)
	c.Image, err = sealed.Link(dst, mark)
	failpoint.Reach(failpoint.CopyLinked)
	return c, explainFullDisk(err)
}

func checkpointName() string { return app.NewID()[:8] }

// sealRunning stops the guest only for what cannot be done beside it. Visits stay open.
func (inst *instance) sealRunning(ctx context.Context, trim bool) (*storage.Sealed, *storage.Mark, time.Duration, error) {
	inst.door.closeIdle()
	// Memory and disks match without this, but the disks alone would lack what was not synced.
	if err := inst.settle(ctx, trim); err != nil {
		inst.m.Log.Warn("a guest did not sync before its checkpoint", "app", inst.name, "error", err)
	}
	inst.vm.AwaitQuiet()
	if err := errors.Join(inst.files.PrepareSeal(), inst.vm.Writeback()); err != nil {
		return nil, nil, 0, err
	}
	stopped := time.Now()
	var sealed *storage.Sealed
	mark, err := inst.freeze(ctx)
	if err == nil {
		sealed, err = inst.files.Seal()
	}
	inst.thaw()
	return sealed, mark, time.Since(stopped), err
}

func (o *owned) checkpoint(ctx context.Context, kind storage.Kind, reason string) (*storage.Checkpoint, error) {
	c, err := o.capture(ctx, o.dir, kind != storage.Replaced)
	if err != nil {
		return nil, err
	}
	if c.Kind, c.Reason = kind, reason; kind == storage.Replaced {
		c.Expires = c.Created.Add(app.Retention)
	}
	if err := o.commit(o.e.ledger, func(l *storage.Ledger) {
		l.Checkpoints, l.Published = append(slices.Clone(l.Checkpoints), c), false
	}); err != nil {
		return nil, errors.Join(err, o.dir.Discard(c.Image))
	}
	o.event("checkpoint", c.Name+": "+reason)
	return c, nil
}

// Checkpoint saves an app's memory and disks. It returns when they can be restored on this node;
// they reach the store in the background.
func (m *Manager) Checkpoint(ctx context.Context, id string) (made app.Checkpoint, err error) {
	if err := m.NeedDisk(); err != nil {
		return made, err
	}
	// The upload of the last one may finish first, but a stalled store must not prevent this one.
	if _, err := m.mine(id); err == nil {
		wait, cancel := context.WithTimeout(ctx, drainPatience)
		if e := m.entry(id); e.uploader.acquire(wait) == nil {
			defer e.uploader.release()
		}
		cancel()
	}
	err = m.own(ctx, id, func(ctx context.Context, o *owned) error {
		c, err := o.checkpoint(ctx, storage.Manual, "by command")
		if err == nil {
			made = describeCheckpoint(c)
		}
		return err
	})
	return made, err
}

func describeCheckpoint(c *storage.Checkpoint) app.Checkpoint {
	_, memory := c.Image.Files[app.MemoryFile]
	return app.Checkpoint{
		ID: c.Name, Created: c.Created, Reason: c.Reason, Generation: c.Image.Release.Generation,
		ResumeGapMS: app.Milliseconds(c.Gap), DiskBytes: c.DiskBytes,
		Memory: memory, Local: c.Image.Local(), Durable: c.Listed,
	}
}

// Checkpoints lists an app's checkpoints, oldest first. Of another node's app, it lists those in the store.
func (m *Manager) Checkpoints(ctx context.Context, id string) ([]app.Checkpoint, error) {
	l, err := m.readLedger(ctx, id)
	list := []app.Checkpoint{}
	if l != nil {
		for _, c := range l.Checkpoints {
			list = append(list, describeCheckpoint(c))
		}
	}
	return list, err
}

// readLedger returns the ledger as last committed, without waiting for the app's owner.
func (m *Manager) readLedger(ctx context.Context, id string) (*storage.Ledger, error) {
	dir := m.root.App(id)
	if rec, err := m.mine(id); err == nil {
		if l, err := dir.Load(); err != nil || l != nil && l.Fence == rec.Fence {
			return l, err
		}
	}
	return dir.Fetch(ctx)
}

func (o *owned) findCheckpoint(l *storage.Ledger, name string) (*storage.Checkpoint, error) {
	if i := slices.IndexFunc(l.Checkpoints, func(c *storage.Checkpoint) bool { return c.Name == name }); i >= 0 {
		return l.Checkpoints[i], nil
	}
	return nil, app.Mark(app.ErrNotFound, fmt.Errorf("%s has no checkpoint %q: `torpor checkpoints %[1]s` lists them", o.rec.Name, name))
}

// Restore rewinds an app's memory, root disk and volumes. What they were becomes a checkpoint.
// The app's variables stay as they are now, and apply from its next boot.
func (m *Manager) Restore(ctx context.Context, id, name string) error {
	return m.ownCheckpoints(ctx, id, func(ctx context.Context, o *owned) error {
		l, err := o.ledger(ctx)
		if err != nil {
			return err
		}
		c, err := o.findCheckpoint(l, name)
		if err != nil {
			return err
		}
		o.endRetiring()
		next, err := o.dir.Clone(ctx, c.Image, o.dir)
		if err != nil {
			return err
		}
		live := l.Live.Release
		if next.Release.Env = live.Env; next.Release.Generation == live.Generation {
			next.Release.ReleaseNote = live.ReleaseNote
		} else {
			next.Release = o.number(next.Release, "restore "+name)
		}
		// A failure to save the memory must not stand in the way: the disks are kept all the same.
		_ = o.hibernateOrKill(ctx, sleepPatience)
		return o.replace(ctx, o.launch(next), "before restoring "+name)
	})
}

// DeleteCheckpoint deletes a checkpoint for good.
func (m *Manager) DeleteCheckpoint(ctx context.Context, id, name string) error {
	return m.ownCheckpoints(ctx, id, func(ctx context.Context, o *owned) error {
		l, err := o.ledger(ctx)
		if err != nil {
			return err
		}
		c, err := o.findCheckpoint(l, name)
		if err != nil {
			return err
		}
		if o.e.isRetiring(c.Image) {
			o.endRetiring()
		}
		if err := o.commit(l, func(l *storage.Ledger) { dropCheckpoint(l, c) }); err != nil {
			return err
		}
		return o.dir.Discard(c.Image)
	})
}
