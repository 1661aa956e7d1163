package hibernate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
)

// entry is all that an app costs the server while it sleeps.
type entry struct {
	id        string
	recovered sync.Once
	// owner is held by whoever changes the app's state or ledger. uploader is held while
	// checkpoints' files are read or deleted, and is taken first.
	owner, uploader lock
	// vm is the running or paused VM. Only the owner stores it, or uses ledger, which is kept
	// as long as there is a VM.
	vm     atomic.Pointer[instance]
	ledger *storage.Ledger
	// lastUse is the end of the last visit of any kind, lastVisit of the last from outside.
	lastUse, lastVisit instant
	log                appLog
	suspending         atomic.Bool // Suspend is waiting for the owner

	mu       sync.Mutex // guards the rest
	sum      summary
	waking   *wakeCall
	wokenBy  string
	failure  error // why it last failed to start, or ended
	failures int   // in a row
	retryAt  time.Time
	retiring map[*instance]bool // former releases that are finishing their requests
	agenda
}

// instant is a time that is read and written without a lock.
type instant struct{ nanos atomic.Int64 }

func (i *instant) set(t time.Time) { i.nanos.Store(t.UnixNano()) }

func (i *instant) get() time.Time {
	if n := i.nanos.Load(); n > 0 {
		return time.Unix(0, n)
	}
	return time.Time{}
}

func (m *Manager) entry(id string) *entry {
	m.mu.RLock()
	e := m.entries[id]
	m.mu.RUnlock()
	if e == nil {
		m.mu.Lock()
		if e = m.entries[id]; e == nil {
			e = &entry{id: id, owner: make(lock, 1), uploader: make(lock, 1), log: appLog{path: m.logPath(id)}}
			m.entries[id] = e
		}
		m.mu.Unlock()
	}
	e.recovered.Do(func() { m.recover(e) })
	return e
}

// mine returns an app's record if this node owns it.
func (m *Manager) mine(id string) (*app.Record, error) {
	rec := m.Catalog.ByID(id)
	switch {
	case rec == nil:
		return nil, app.Mark(app.ErrNotFound, errors.New("the app no longer exists"))
	case rec.Node != m.Node:
		return nil, app.Mark(app.ErrMoved, fmt.Errorf("%s belongs to node %s, and this is %s", rec.Name, rec.Node, m.Node))
	}
	return rec, nil
}

// owned is an app in the hands of the one goroutine that may change it.
type owned struct {
	m   *Manager
	e   *entry
	rec *app.Record
	dir storage.Dir
}

// own runs a command on an app, as its owner.
func (m *Manager) own(ctx context.Context, id string, f func(context.Context, *owned) error) error {
	if m.ctx.Err() != nil {
		return app.ErrStopping
	}
	if _, err := m.mine(id); err != nil {
		return err
	}
	ctx, cancel := m.within(ctx)
	defer cancel()
	return m.with(ctx, m.entry(id), func(o *owned) error { return f(ctx, o) })
}

// ownCheckpoints is own for a command that reads or deletes checkpoints' files.
func (m *Manager) ownCheckpoints(ctx context.Context, id string, f func(context.Context, *owned) error) error {
	if _, err := m.mine(id); err != nil {
		return err
	}
	e := m.entry(id)
	if err := e.uploader.acquire(ctx); err != nil {
		return err
	}
	defer e.uploader.release()
	return m.own(ctx, id, f)
}

func (m *Manager) with(ctx context.Context, e *entry, f func(*owned) error) error {
	if err := e.owner.acquire(ctx); err != nil {
		return err
	}
	return m.locked(e, f)
}

// locked takes over the caller's hold on e.owner.
func (m *Manager) locked(e *entry, f func(*owned) error) error {
	defer m.schedule(e)
	defer e.owner.release()
	rec, err := m.mine(e.id)
	if err != nil {
		return err
	}
	o := &owned{m: m, e: e, rec: rec, dir: m.root.App(e.id)}
	err = f(o)
	if e.vm.Load() == nil {
		e.ledger = nil
	}
	o.summarize()
	return err
}

// held runs f for an owner that is already there.
func (o *owned) held(f func(*owned) error) error { return f(o) }

func (o *owned) event(kind, message string) { o.m.event(o.e.id, kind, message) }

// ledger returns the app's ledger. For an app with no files here, it describes the app's state
// in the store or else its seed, and has yet to be committed.
func (o *owned) ledger(ctx context.Context) (*storage.Ledger, error) {
	if o.e.ledger != nil {
		return o.e.ledger, nil
	}
	l, err := o.dir.Load()
	if err == nil && (l == nil || l.Fence != o.rec.Fence) {
		l, err = o.adopt(ctx, l)
	}
	o.e.ledger = l
	return l, err
}

// commit makes a changed copy of the ledger the ledger, or fails and changes nothing.
func (o *owned) commit(l *storage.Ledger, change func(*storage.Ledger)) error {
	next := *l
	change(&next)
	if err := o.dir.Commit(&next); err != nil {
		return explainFullDisk(err)
	}
	*l = next
	o.e.ledger = l
	return nil
}

// fail records why the app is not running. Requests get that error until a back-off has passed;
// a first crash has none, nor has a lack of room.
func (o *owned) fail(cause error, crashed bool) {
	o.event("failed", cause.Error())
	e := o.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.retryAt) > 10*time.Minute {
		e.failures = 0
	}
	e.failure, e.retryAt = cause, time.Now()
	if errors.Is(cause, app.ErrNoRoom) {
		return
	}
	if !crashed || e.failures > 0 {
		e.retryAt = e.retryAt.Add(time.Second << min(e.failures, 6))
	}
	e.failures++
}
