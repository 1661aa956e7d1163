package hibernate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/runtime"
)

// wake makes the app run: from its paused VM, else from its snapshot, else from its disk.
func (o *owned) wake(ctx context.Context, why string, clock *stopwatch) (*app.Wake, error) {
	o.reap()
	inst := o.e.vm.Load()
	if inst != nil && !inst.paused.Load() {
		inst.door.open()
		return nil, nil
	}
	if !o.rec.Removed.IsZero() {
		return nil, app.NoSuchApp(o.rec.Name)
	}
	if err := o.m.leased(); err != nil {
		return nil, err
	}
	clock.From = string(o.e.summary().state)
	clock.lap("wait")

	var err error
	if inst != nil {
		inst, err = o.resume(ctx, inst, clock)
	}
	if inst == nil && err == nil {
		inst, err = o.start(ctx, clock)
	}
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, app.ErrMoved) && !errors.Is(err, app.ErrAway) {
			o.fail(err, false)
		}
		return nil, err
	}
	o.install(inst, why)
	o.m.Catalog.AddEvent(o.e.id, app.Event{
		Time: clock.Start, Kind: "wake", Wake: &clock.Wake,
		Message: fmt.Sprintf("from %s in %.1f ms, for %s", clock.From, app.Milliseconds(time.Since(clock.Start)), why),
	})
	return &clock.Wake, nil
}

// resume continues a paused VM. It returns neither VM nor error if the app needs another.
func (o *owned) resume(ctx context.Context, inst *instance, clock *stopwatch) (*instance, error) {
	if err := o.claim(ctx); err != nil {
		return nil, err
	}
	if err := o.dir.ClearMark(inst.files.Image); err != nil {
		return nil, err
	}
	clock.From = string(app.Paused)
	clock.lap("prepare")
	if err := inst.resume(context.WithoutCancel(ctx), clock); err != nil {
		if !errors.Is(err, runtime.ErrNeverRan) {
			o.event("snapshot-unusable", "the paused VM did not go on: "+err.Error())
		}
		o.drop()
		return nil, nil
	}
	return inst, nil
}

// start makes a VM of the live image.
func (o *owned) start(ctx context.Context, clock *stopwatch) (*instance, error) {
	ledger, err := o.ledger(ctx)
	if err != nil {
		return nil, err
	}
	if ledger.Head != nil && !o.e.summary().exists { // this node has just found it in the store
		clock.From = string(app.Archived)
	} else if clock.From != string(app.Archived) {
		clock.From = string(app.Hibernated)
	}
	before := *ledger
	before.Live = ledger.Live.Copy()
	l := o.launch(ledger.Live)
	l.prepare = func(altered bool) error {
		if altered {
			if err := o.dir.Commit(ledger); err != nil {
				return err
			}
		}
		return o.claim(ctx)
	}
	inst, err := o.m.run(ctx, l, clock)
	if err == nil {
		return inst, nil
	}
	o.e.ledger = nil // the attempt has changed it, perhaps with no commit
	if !before.Live.Local() && ledger.Live.Local() {
		// No visitor has seen this attempt, and the store still has the app with its memory.
		if o.dir.Commit(&before) == nil {
			_ = o.dir.Discard(ledger.Live) // otherwise the next start-up sweeps it
		}
	}
	return nil, err
}

// run restores an image or, failing that, boots it and says why.
func (m *Manager) run(ctx context.Context, l launch, clock *stopwatch) (*instance, error) {
	seed := l.image.MarkIn != "" && string(l.image.MarkIn) == l.image.Release.Generation
	inst, err := m.restore(ctx, l, clock)
	if errors.Is(err, runtime.ErrNeverRan) { // the fault was that VMM's
		inst, err = m.restore(ctx, l, clock)
	}
	unusable, ok := errors.AsType[unusableSnapshot](err)
	if !ok {
		return inst, explainFullDisk(err)
	}
	if _, hadMemory := l.image.Files[app.MemoryFile]; hadMemory {
		m.event(l.id, "snapshot-unusable", "booting from its disk, because "+unusable.Error())
		if rebake := m.staleSeed.Load(); seed && rebake != nil {
			m.background(func() { (*rebake)(l.id) })
		}
	}
	clock.From = app.FromBoot
	if inst, err = m.boot(ctx, l); err != nil {
		return nil, explainFullDisk(err)
	}
	clock.lap("boot")
	if err := inst.startApp(ctx, l); err != nil {
		inst.close()
		return nil, err
	}
	clock.lap("app")
	return inst, nil
}

// unusableSnapshot is a failure after which the image can still boot.
type unusableSnapshot struct{ error }

// restore starts a VM from the image's snapshot.
func (m *Manager) restore(ctx context.Context, l launch, clock *stopwatch) (*instance, error) {
	mark, err := m.usableMark(ctx, l)
	if err != nil {
		return nil, err
	}
	inst, err := m.newInstance(ctx, l)
	if errors.Is(err, storage.ErrMemory) {
		return nil, unusableSnapshot{err}
	} else if err != nil {
		return nil, err
	}
	if err := inst.load(ctx, l, mark, clock); err != nil {
		inst.close()
		return nil, err
	}
	// From here on the memory changes, so stopping half-way would lose it.
	if err := inst.resume(context.WithoutCancel(ctx), clock); err != nil {
		if inst.close(); errors.Is(err, runtime.ErrNeverRan) {
			return nil, err
		}
		return nil, unusableSnapshot{fmt.Errorf("the restored guest did not answer: %w", err)}
	}
	return inst, nil
}

func (m *Manager) usableMark(ctx context.Context, l launch) (*storage.Mark, error) {
	mark, err := l.dir.ReadMark(ctx, l.image)
	switch {
	case errors.Is(err, storage.ErrNoMark), errors.Is(err, storage.ErrDamagedMark):
		return nil, unusableSnapshot{err}
	case err != nil:
		return nil, err
	case mark.Snapshot == nil:
		return nil, unusableSnapshot{storage.ErrNoMark}
	}
	if err := m.Host.Check(mark.Snapshot); err != nil {
		return nil, unusableSnapshot{err}
	}
	return mark, nil
}
