package deploy

import (
	"context"
	"sync"
)

// turns lets the changes to each app happen one at a time, in the order in which they came.
type turns struct {
	mu   sync.Mutex
	last map[string]chan struct{} // by name; closed once the last in line is done
}

// take waits for the turn, which lasts until done is called.
func (t *turns) take(ctx context.Context, name string, out *output) (func(), error) {
	mine := make(chan struct{})
	t.mu.Lock()
	if t.last == nil {
		t.last = map[string]chan struct{}{}
	}
	before := t.last[name]
	t.last[name] = mine
	t.mu.Unlock()

	done := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.last[name] == mine {
			delete(t.last, name)
		}
		close(mine)
	}
	if before == nil {
		return done, nil
	}
	out.say("Waiting for an earlier change to %s", name)
	select {
	case <-before:
		return done, nil
	case <-ctx.Done():
		go func() { <-before; done() }() // those behind still wait for those in front
		return nil, ctx.Err()
	}
}
