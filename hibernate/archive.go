package hibernate

import (
	"context"
	"errors"
	"slices"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/failpoint"
)

// keptLocal is how many of an app's newest checkpoints stay on local disk once they are stored.
const keptLocal = 3

// stepper runs one step of a long job as the app's owner. Between steps, others may own it.
type stepper func(func(*owned) error) error

// behind runs a job that holds up no wake.
func (m *Manager) behind(ctx context.Context, e *entry, job func(stepper) error) error {
	for _, l := range []lock{m.uploads, e.uploader} {
		if err := l.acquire(ctx); err != nil {
			return err
		}
		defer l.release()
	}
	return job(func(f func(*owned) error) error { return m.with(ctx, e, f) })
}

// headIsCurrent reports whether the store holds the live image as it is.
func headIsCurrent(l *storage.Ledger, rested time.Time) bool {
	return l.Head != nil && (l.Live.MarkIn == l.Head.Stored || l.Head.Of == l.Live.ID && !rested.IsZero() && rested.Equal(l.Head.Rested))
}

func uploadDue(m *Manager, e *entry, rec *app.Record) time.Time {
	inst := e.vm.Load()
	switch asleep := inst == nil || inst.paused.Load(); {
	case !e.sum.exists:
		return time.Time{}
	case e.sum.behind, m.Clustered && asleep && (e.sum.unsaved || rec.Changed):
		return atOnce
	}
	return e.sum.prune
}

func (m *Manager) uploadBehind(ctx context.Context, e *entry) error {
	return m.behind(ctx, e, func(step stepper) error { return m.upload(ctx, m.Clustered, step) })
}

// headRule says when an upload includes the live image.
type headRule int

const (
	noHead headRule = iota
	sleepingHead
	anyHead
)

// upload stores the app's checkpoints and, with head, its live image if that is asleep. Then it
// prunes, and publishes the ledger.
func (m *Manager) upload(ctx context.Context, head bool, step stepper) error {
	if head {
		return m.uploadWith(ctx, sleepingHead, step)
	}
	return m.uploadWith(ctx, noHead, step)
}

func (m *Manager) uploadWith(ctx context.Context, head headRule, step stepper) error {
	for {
		var next *storage.Checkpoint
		var dir storage.Dir
		if err := step(func(o *owned) (err error) {
			dir = o.dir
			next, err = o.nextUpload(ctx, &head)
			return err
		}); err != nil {
			return err
		}
		if next == nil {
			return m.publish(ctx, step)
		}
		up, err := dir.Put(ctx, next.Image, nil)
		failpoint.Reach(failpoint.UploadStored)
		if next.Kind == "" {
			err = errors.Join(err, dir.Discard(next.Image))
		}
		if err != nil {
			// The ref keeps from collection what the local files are based on, so it must not wait for this one.
			return explainFullDisk(errors.Join(err, m.publish(ctx, step)))
		}
		more := false
		err = step(func(o *owned) (err error) {
			if err = o.uploaded(ctx, next, up); err == nil {
				more = o.unstored(o.e.ledger) != nil
			}
			return err
		})
		if err == nil && more { // checkpoints may keep coming faster than they are stored
			err = m.publish(ctx, step)
		}
		if err != nil {
			return err
		}
	}
}

// unstored returns the oldest checkpoint that can be uploaded and has not been, or nil.
func (o *owned) unstored(l *storage.Ledger) *storage.Checkpoint {
	for _, c := range l.Checkpoints {
		if c.Stored == "" && !o.e.isRetiring(c.Image) {
			return c
		}
	}
	return nil
}

// nextUpload returns a checkpoint that is not stored. The last, if *head allows, is a passing copy of
// the live image, which has no Kind.
func (o *owned) nextUpload(ctx context.Context, head *headRule) (*storage.Checkpoint, error) {
	if o.summarize(); !o.e.summary().exists {
		return nil, o.e.summary().problem
	}
	l, err := o.ledger(ctx)
	if err != nil {
		return nil, err
	}
	if c := o.unstored(l); c != nil {
		own := *c
		return &own, nil
	}
	inst := o.e.vm.Load()
	running := inst != nil && !inst.paused.Load()
	if *head == noHead || !o.e.summary().unsaved || running && *head == sleepingHead {
		return nil, nil
	}
	*head = noHead
	return o.capture(ctx, o.dir, false)
}

func (o *owned) uploaded(ctx context.Context, c *storage.Checkpoint, up *storage.Upload) error {
	l, err := o.ledger(ctx)
	if err != nil {
		return err
	}
	return o.commit(l, func(l *storage.Ledger) {
		if i := slices.IndexFunc(l.Checkpoints, func(k *storage.Checkpoint) bool { return k.Name == c.Name }); i >= 0 {
			l.Record(l.Checkpoints[i], up)
			return
		}
		l.Record(c, up)
		if l.Head = c.InStore(); l.Live.ID == c.Of && l.Live.MarkIn != "" && !l.Live.Local() {
			l.Live = l.Head.Image.Copy()
		}
	})
}

func (m *Manager) publish(ctx context.Context, step stepper) error {
	var ref *storage.Ref
	var dir storage.Dir
	if err := step(func(o *owned) error {
		if !o.e.summary().exists {
			return nil
		}
		l, err := o.ledger(ctx)
		if err == nil {
			err = o.prune(l, keptLocal)
		}
		if err != nil {
			return err
		}
		next, err := l.Ref()
		ref, dir = &next, o.dir
		return err
	}); err != nil || ref == nil {
		return err
	}
	failpoint.Reach(failpoint.UploadRecorded)
	if err := dir.Publish(ctx, *ref); err != nil {
		return err
	}
	return step(func(o *owned) error {
		l, err := o.ledger(ctx)
		if err != nil {
			return err
		}
		if err := o.commit(l, func(l *storage.Ledger) { l.Confirm(*ref) }); err != nil || !l.Published {
			return err // if it changed meanwhile, it is due again
		}
		if o.summarize(); o.e.summary().unsaved {
			return nil
		}
		return o.setChanged(ctx, false)
	})
}

// Save puts an app's present state in the store, memory included, and leaves it running or asleep.
func (m *Manager) Save(ctx context.Context, id string) error {
	if _, err := m.mine(id); err != nil {
		return err
	}
	ctx, cancel := m.within(ctx)
	defer cancel()
	return m.behind(ctx, m.entry(id), func(step stepper) error { return m.uploadWith(ctx, anyHead, step) })
}

func (m *Manager) archiveIdle(ctx context.Context, e *entry) error {
	return m.behind(ctx, e, func(step stepper) error { return m.archive(ctx, "idle", step) })
}

// archive moves a hibernated app into the store. If it wakes meanwhile, it stays here.
func (m *Manager) archive(ctx context.Context, why string, step stepper) error {
	// An app that never ran gets a ledger, so that it is archived like any other.
	if err := step(func(o *owned) error {
		l, err := o.ledger(ctx)
		if err != nil || o.e.summary().exists {
			return err
		}
		return o.commit(l, func(*storage.Ledger) {})
	}); err != nil {
		return err
	}
	if err := m.upload(ctx, true, step); err != nil {
		return err
	}
	if err := step(func(o *owned) error {
		l, err := o.ledger(ctx)
		if o.summarize(); err != nil || o.e.vm.Load() != nil || o.e.summary().unsaved {
			return err
		}
		local := l.Live
		if err := o.commit(l, func(l *storage.Ledger) { l.Live, l.Published = l.Head.Image.Copy(), false }); err != nil {
			return err
		}
		failpoint.Reach(failpoint.ArchiveCommitted)
		o.event(string(app.Archived), why)
		return errors.Join(o.dir.Discard(local), o.prune(l, 0))
	}); err != nil {
		return err
	}
	return m.publish(ctx, step)
}
