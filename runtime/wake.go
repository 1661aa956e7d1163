package runtime

import (
	"context"
	"sync"
	"time"
)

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

// Served says that the first response after a wake is done. It does not block.
func (vm *VM) Served() {
	vm.hurry(0)
	vm.setServed()
	go vm.learn()
}

// AwaitLull holds back work that can wait while visitors are waiting for wakes, but not for long.
func (vm *VM) AwaitLull(ctx context.Context) { vm.host.traffic.awaitLull(ctx) }

// learn records the memory that the guest has used since its restore, to prefetch next time.
func (vm *VM) learn() {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	vm.learnLocked()
}

func (vm *VM) learnLocked() {
	if !vm.learning || vm.paused || !vm.cell.alive() {
		return
	}
	vm.learning = false
	if touched := vm.cell.process.Touched(); len(touched) > 0 {
		vm.hot = touched
	}
}
