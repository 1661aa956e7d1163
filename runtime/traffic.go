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

// Background work keeps clear of a VM for at most this long after it is resumed, and after it
// is paused or loaded, when a checkpoint or a wake is about to resume it.
const (
	longestWake  = time.Second
	longestPause = 50 * time.Millisecond
)

// urgency is one VM's part in the host's traffic.
type urgency struct {
	mu  sync.Mutex
	end func()
}

// hurry holds background work off for this long from now, in place of any earlier hold.
func (vm *VM) hurry(limit time.Duration) {
	u := &vm.urgency
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.end != nil {
		defer u.end() // after the next has begun, so that there is no lull between them
	}
	u.end = nil
	if limit > 0 {
		u.end = vm.host.traffic.begin()
		time.AfterFunc(limit, u.end)
	}
}

// AwaitLull holds back work that can wait while visitors are waiting for wakes, but not for long.
func (vm *VM) AwaitLull(ctx context.Context) { vm.host.traffic.awaitLull(ctx) }
