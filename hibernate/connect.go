package hibernate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/app"
	"torpor/internal/wait"
)

// refusedPatience is how long a visit waits for an app that is being started again after a crash.
const refusedPatience = 15 * time.Second

// Connect returns a connection to an app, which it wakes if need be. If ctx ends first, the
// wake goes on.
func (m *Manager) Connect(ctx context.Context, want app.Visit) (app.Conn, error) {
	for {
		v, err := m.visit(ctx, want.App, want.Why)
		if err != nil {
			return nil, err
		}
		v.outside, v.port = true, cmp.Or(want.Port, v.inst.release.Config.Port)
		if v.inst.door.reuse(v) {
			if !want.Fresh {
				return v, nil
			}
			// An app that serves one connection at a time would be stuck on the idle one.
			v.Conn.Close()
			v.reused = false
		}
		if err = v.dial(ctx); err == nil {
			return v, nil
		}
		v.Release(false)
		if ctx.Err() != nil || v.inst.ctx.Err() == nil {
			return nil, err
		}
		// The VM died before it had the request, which can go to the next one.
	}
}

func (v *visit) dial(ctx context.Context) error {
	ctx, cancel := until(ctx, v.inst.ctx)
	defer cancel()
	guest := v.inst.vm.Guest()
	for start := time.Now(); ; {
		conn, err := guest.Dial(ctx, v.port)
		if err == nil {
			v.inst.door.attach(v, conn)
			v.inst.trouble.Store(nil)
			return nil
		}
		if time.Since(start) > refusedPatience {
			err = fmt.Errorf("port %d does not answer: %w", v.port, cmp.Or(guest.Check(ctx), err))
			v.inst.trouble.Store(&err)
			return err
		}
		if err := wait.For(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// visit gets inside a running app.
func (m *Manager) visit(ctx context.Context, id, why string) (*visit, error) {
	v := &visit{why: why}
	for {
		rec, err := m.mine(id)
		if err != nil {
			return nil, err
		}
		if !rec.Removed.IsZero() {
			return nil, app.NoSuchApp(rec.Name)
		}
		v.entry = m.entry(id)
		if v.inst = v.entry.vm.Load(); v.inst != nil && v.inst.ctx.Err() == nil && v.inst.door.enter(v) {
			return v, nil
		}
		call, err := m.joinWake(v.entry, why)
		if err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-call.done:
		}
		if call.err != nil {
			return nil, call.err
		}
		v.wake = cmp.Or(call.wake, v.wake)
	}
}

// wakeCall is one wake, for all who wait for it.
type wakeCall struct {
	done chan struct{}
	wake *app.Wake // nil if the app turned out to be running
	err  error
}

func (m *Manager) joinWake(e *entry, why string) (*wakeCall, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.waking != nil {
		return e.waking, nil
	}
	if e.failure != nil && time.Now().Before(e.retryAt) {
		return nil, e.failure
	}
	call, clock := &wakeCall{done: make(chan struct{})}, startStopwatch()
	finish := func(wake *app.Wake, err error) {
		if errors.Is(err, context.Canceled) {
			err = app.ErrStopping
		}
		e.mu.Lock()
		e.waking = nil
		e.mu.Unlock()
		call.wake, call.err = wake, err
		close(call.done)
	}
	if !m.background(func() {
		// Waiters go ahead before the owner has tidied up.
		if err := m.with(m.ctx, e, func(o *owned) error { finish(o.wake(m.ctx, why, clock)); return nil }); err != nil {
			finish(nil, err)
		}
	}) {
		return nil, app.ErrStopping
	}
	e.waking = call
	return call, nil
}

// Wake wakes an app, even one in its back-off. It returns nil if the app was running.
func (m *Manager) Wake(ctx context.Context, id string) (wake *app.Wake, err error) {
	clock := startStopwatch()
	err = m.own(ctx, id, func(_ context.Context, o *owned) (err error) {
		o.e.lastUse.set(time.Now())
		wake, err = o.wake(m.ctx, "torpor wake", clock)
		return err
	})
	return wake, err
}

// stopwatch times the stages of a wake.
type stopwatch struct {
	app.Wake
	last time.Time
}

func startStopwatch() *stopwatch {
	now := time.Now()
	return &stopwatch{Wake: app.Wake{Start: now}, last: now}
}

func (s *stopwatch) lap(stage string) {
	now := time.Now()
	s.Stages = append(s.Stages, app.Stage{Name: stage, MS: app.Milliseconds(now.Sub(s.last))})
	s.last = now
}
