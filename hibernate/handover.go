package hibernate

import (
	"context"
	"errors"
	"fmt"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/seeds"
)

// claim tells the cluster, durably, that this node is about to hold newer state than the store.
func (o *owned) claim(ctx context.Context) error { return o.setChanged(ctx, true) }

func (o *owned) setChanged(ctx context.Context, changed bool) error {
	if !o.m.Clustered {
		return nil
	}
	rec, err := o.m.mine(o.e.id)
	if err != nil || rec.Changed == changed && rec.Fence == o.rec.Fence {
		return err
	}
	rec, err = o.m.Catalog.Update(ctx, o.e.id, func(r *app.Record) error {
		if r.Node != o.m.Node || r.Fence != o.rec.Fence {
			return app.Mark(app.ErrMoved, fmt.Errorf("%s has moved to node %s", r.Name, r.Node))
		}
		r.Changed = changed
		return nil
	})
	if err == nil {
		o.rec = rec
	}
	return err
}

// adopt makes a ledger for an app that has none here, or a stale one from before it was elsewhere.
func (o *owned) adopt(ctx context.Context, stale *storage.Ledger) (*storage.Ledger, error) {
	if o.rec.Release.Generation == "" {
		return nil, app.Mark(app.ErrNotFound, fmt.Errorf("%s has not been deployed yet", o.rec.Name))
	}
	if o.lost() {
		if !o.rec.MayRewind() {
			return nil, o.errLost()
		}
		if err := o.acceptLoss(ctx); err != nil {
			return nil, err
		}
	}
	if o.m.Clustered { // a claim may come before the first commit
		if err := o.dir.NoteUntouched(o.rec.Fence); err != nil {
			return nil, explainFullDisk(err)
		}
	}
	l, err := o.dir.Fetch(ctx)
	if err != nil {
		return nil, err
	}
	if l == nil {
		l = &storage.Ledger{Published: len(o.rec.Release.Config.AllVolumes()) == 0} // the record keeps the seed from collection
	}
	if l.Live == nil || l.Live.Release.Number < o.rec.Release.Number {
		// The release was made after the last upload; only volumes outlive it.
		next, err := o.m.seedImage(ctx, o.rec.Release)
		if err != nil {
			return nil, err
		}
		if l.Live != nil {
			for name, f := range l.Live.Files {
				if storage.IsVolume(name) {
					next.Files[name] = f
				}
			}
		}
		if err := o.m.addVolumes(ctx, next); err != nil {
			return nil, err
		}
		l.Live = next
	}
	if l.Fence = o.rec.Fence; l.Fence == 1 {
		return l, nil
	}
	stored := l.Checkpoints
	if stale != nil {
		keepStale(l, stale)
	}
	err = o.publishFence(ctx, l)
	if errors.Is(err, seeds.ErrNotFound) && len(l.Checkpoints) > len(stored) {
		l.Checkpoints = stored
		if err = o.publishFence(ctx, l); err == nil {
			o.event("state-lost", "what was left on this node when the app moved cannot be restored: the store no longer has what it was based on")
		}
	}
	if err != nil {
		return nil, err
	}
	if err := o.dir.Commit(l); err != nil {
		return nil, err
	}
	return l, o.dir.Sweep(l)
}

// publishFence shuts out the former owner.
func (o *owned) publishFence(ctx context.Context, l *storage.Ledger) error {
	ref, err := l.Ref()
	if err != nil {
		return err
	}
	return o.dir.Publish(ctx, ref)
}

// keepStale turns what only this node had, when it lost the app, into checkpoints.
func keepStale(l, stale *storage.Ledger) {
	stale.Live.ForgetUploads()
	for _, c := range stale.Checkpoints {
		if c.Stored == "" {
			c.Image.ForgetUploads()
			l.Checkpoints = append(l.Checkpoints, c)
		}
	}
	if stale.Live.Local() {
		c := replaced(stale.Live, "left on this node when the app moved")
		c.Created = stale.Live.Deployed // it must not pass for the newest state
		l.Checkpoints = append([]*storage.Checkpoint{c}, l.Checkpoints...)
	}
}

// HandOver puts an app's whole state in the store, and then calls give, which makes another
// node its owner. Visits wait meanwhile, and then fail with app.ErrMoved.
func (m *Manager) HandOver(ctx context.Context, id string, give func() error) error {
	// Old checkpoints may be large, and need hold up no visit.
	if _, err := m.mine(id); err != nil {
		return err
	}
	if e := m.entry(id); e.summary().behind {
		if err := m.uploadBehind(ctx, e); err != nil {
			return err
		}
	}
	return m.ownCheckpoints(ctx, id, func(ctx context.Context, o *owned) error { return o.handOver(ctx, give) })
}

func (o *owned) handOver(ctx context.Context, give func() error) error {
	o.reap()
	o.endRetiring()
	if inst := o.e.vm.Load(); inst != nil && !inst.drain(ctx, drainPatience) {
		if ctx.Err() != nil {
			inst.reopen()
			return ctx.Err()
		}
		inst.door.cut()
	}
	if err := o.sleep(ctx, app.Hibernated, "to move to another node", false); err != nil {
		return err
	}
	if o.summarize(); !o.e.summary().exists && o.lost() {
		if _, err := o.ledger(ctx); err != nil { // it is rewound with an event, or refused
			return err
		}
	}
	if err := o.m.upload(ctx, true, o.held); err != nil {
		return err
	}
	if o.summarize(); o.e.summary().unsaved {
		return fmt.Errorf("some of the state of %s did not reach the store: try again", o.rec.Name)
	}
	return give()
}

// Footprint is how much of a node's memory budget an app takes while it has a VM.
func Footprint(rec *app.Record) app.Size { return rec.Release.Config.Memory + vmmOverhead }

// Crowded reports whether an app has none of its state on this node, and would have to put
// others to sleep to wake here.
func (m *Manager) Crowded(rec *app.Record) bool {
	e := m.entry(rec.ID)
	if e.vm.Load() != nil || rec.Changed || rec.Release.Generation == "" {
		return false
	}
	usage, sum := m.Usage(), e.summary()
	return !sum.local && !sum.unsaved && usage.MemoryBudget-usage.MemoryUsed < Footprint(rec)
}

// Shed is HandOver for an app that is Crowded, and fails if it no longer is.
func (m *Manager) Shed(ctx context.Context, id string, give func() error) error {
	return m.ownCheckpoints(ctx, id, func(ctx context.Context, o *owned) error {
		if !m.Crowded(o.rec) {
			return fmt.Errorf("%s has found room here", o.rec.Name)
		}
		return o.handOver(ctx, give)
	})
}

func (m *Manager) leased() error {
	if m.Lease == nil {
		return nil
	}
	return m.Lease()
}

// Suspend hibernates every app, as a node must that may have lost them to another. It does not
// wait, and spares those that it comes to once the lease is back.
func (m *Manager) Suspend(ctx context.Context) {
	for _, e := range m.all() {
		if e.vm.Load() == nil || e.suspending.Swap(true) {
			continue
		}
		m.background(func() {
			defer e.suspending.Store(false)
			_ = m.with(ctx, e, func(o *owned) error { // its events say what failed
				if m.leased() == nil {
					return nil
				}
				return o.hibernateOrKill(ctx, 0)
			})
		})
	}
}

// EndMoved returns once no VM runs here of an app that another node has taken.
func (m *Manager) EndMoved() {
	for _, e := range m.all() {
		if _, err := m.mine(e.id); err != nil {
			if inst := e.vm.Load(); inst != nil {
				inst.vm.Kill()
			}
		}
	}
}
