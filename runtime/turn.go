package runtime

import (
	"context"
	"runtime"
	"time"
)

const (
	// A guest that is busy for longer than this after a restore holds up no other.
	longestTurn = 2 * time.Second
	turnCheck   = 50 * time.Millisecond
)

// turns lets a burst of restores through in order, a few for each core. Run all at once, each
// would take as long as the burst, and the guests would spend it on their timers.
type turns chan struct{}

func newTurns() turns { return make(turns, runtime.GOMAXPROCS(0)+1) }

// take runs a restore in its turn, which lasts until the guest has answered or gone idle.
// Meanwhile that guest runs ahead of the others.
func (t turns) take(ctx context.Context, restore func() (*VM, error)) (*VM, error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	vm, err := restore()
	if err != nil {
		<-t
		return nil, err
	}
	go func() {
		vm.cell.cgroup.Favour(true)
		vm.awaitAnswer()
		<-t
		vm.cell.cgroup.Favour(false)
	}()
	return vm, nil
}

func (vm *VM) awaitAnswer() {
	for start, wasQuiet := time.Now(), false; time.Since(start) < longestTurn; {
		select {
		case <-vm.served.Done():
			return
		case <-time.After(turnCheck):
		}
		quiet := vm.quiet()
		if quiet && wasQuiet {
			return
		}
		wasQuiet = quiet
	}
}
