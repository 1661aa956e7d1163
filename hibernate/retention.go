package hibernate

import (
	"context"
	"errors"
	"slices"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
)

func checkpointDue(_ *Manager, e *entry, rec *app.Record) time.Time {
	cfg := &rec.Release.Config
	asleep := e.vm.Load() == nil || e.vm.Load().paused.Load()
	unchanged := asleep && (!e.sum.local || !e.sum.rested.IsZero() && e.sum.rested.Before(e.sum.checkpoint))
	if !e.sum.exists || unchanged || !e.sum.unsaved && e.sum.state == app.Archived || len(cfg.AllVolumes()) == 0 {
		return time.Time{}
	}
	return after(e.sum.checkpoint, cfg.Checkpoints.Every)
}

func (m *Manager) scheduledCheckpoint(ctx context.Context, e *entry) error {
	if err := m.NeedDisk(); err != nil {
		return err
	}
	return m.with(ctx, e, func(o *owned) error {
		_, err := o.checkpoint(ctx, storage.Scheduled, "on schedule")
		return err
	})
}

// nextPrune is when the oldest checkpoint of something replaced runs out.
func nextPrune(l *storage.Ledger) (next time.Time) {
	for _, c := range l.Checkpoints {
		if c.Kind == storage.Replaced {
			next = earliest(next, c.Expires)
		}
	}
	return next
}

// prune deletes the checkpoints that have run out, and the local files of stored ones but for
// the newest few. Those that a person asked for stay until a person deletes them.
func (o *owned) prune(l *storage.Ledger, local int) error {
	var gone, stored []*storage.Checkpoint
	scheduled := 0
	for _, c := range slices.Backward(l.Checkpoints) {
		if c.Kind == storage.Scheduled {
			scheduled++
		}
		switch {
		case o.e.isRetiring(c.Image):
		case c.Kind == storage.Scheduled && scheduled > l.Live.Release.Config.Checkpoints.Keep,
			c.Kind == storage.Replaced && time.Now().After(c.Expires):
			gone = append(gone, c)
		case c.Stored != "" && c.Image.Local():
			if local--; local < 0 {
				stored = append(stored, c)
			}
		}
	}
	if len(gone)+len(stored) == 0 {
		return nil
	}
	if err := o.commit(l, func(l *storage.Ledger) {
		l.Checkpoints, l.Published = slices.Clone(l.Checkpoints), false
		for _, c := range stored {
			l.Checkpoints[slices.Index(l.Checkpoints, c)] = c.InStore()
		}
		for _, c := range gone {
			dropCheckpoint(l, c)
		}
	}); err != nil {
		return err
	}
	var errs []error
	for _, c := range append(gone, stored...) {
		errs = append(errs, o.dir.Discard(c.Image))
	}
	return errors.Join(errs...)
}

// dropCheckpoint takes c off the list. If it is the newest state in the store, it stays there as the head.
func dropCheckpoint(l *storage.Ledger, c *storage.Checkpoint) {
	if l.NewestStored() == c {
		l.Head = c.InStore()
	}
	l.Checkpoints = slices.DeleteFunc(slices.Clone(l.Checkpoints), func(k *storage.Checkpoint) bool { return k == c })
	l.Published = false
}

// replaced makes a checkpoint of an image that is no longer live.
func replaced(img *storage.Image, reason string) *storage.Checkpoint {
	c := &storage.Checkpoint{
		Name: checkpointName(), Image: img, Of: img.ID, Kind: storage.Replaced, Reason: reason,
		Created: time.Now(), Expires: time.Now().Add(app.Retention),
	}
	if !img.Local() {
		c.Stored = img.MarkIn
	}
	return c
}
