package runtime

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// Background work waits no longer than this, or steady traffic would starve it.
const longestYield = 5 * time.Second

// traffic counts the work that a visitor is waiting for, so that filling the pool and removing
// sandboxes can stay out of its way.
type traffic struct {
	busyAt int // with this many wakes under way, no core is spare

	mu     sync.Mutex
	urgent int
	lull   chan struct{} // closed while urgent < busyAt
}

func newTraffic() *traffic {
	// A wake keeps two cores busy: the guest's, and the one that serves its faults.
	t := &traffic{busyAt: max(1, runtime.GOMAXPROCS(0)/2), lull: make(chan struct{})}
	close(t.lull)
	return t
}

// begin marks urgent work, until end is first called.
func (t *traffic) begin() (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.urgent++; t.urgent == t.busyAt {
		t.lull = make(chan struct{})
	}
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.urgent == t.busyAt {
			close(t.lull)
		}
		t.urgent--
	})
}

// awaitLull returns when a core is spare, or ctx ends, or it has waited long enough.
func (t *traffic) awaitLull(ctx context.Context) {
	t.mu.Lock()
	lull := t.lull
	t.mu.Unlock()
	select {
	case <-lull:
	case <-ctx.Done():
	case <-time.After(longestYield):
	}
}
