package runtime

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

const (
	// A guest that is still busy after this long is not just tidying up.
	longestTidying = 50 * time.Millisecond
	quietInterval  = 500 * time.Microsecond
)

// AwaitQuiet gives a running guest a moment to finish what it is doing, such as closing its
// connections. If it were saved before that, the next visitor would wait for it.
func (vm *VM) AwaitQuiet() {
	deadline := time.Now().Add(longestTidying)
	// One look could fall into a short sleep.
	for was := false; time.Now().Before(deadline); time.Sleep(quietInterval) {
		is := vm.quiet()
		if was && is {
			return
		}
		was = is
	}
}

// quiet reports whether no thread of the VMM is running, or waiting for a CPU or a page.
func (vm *VM) quiet() bool {
	threads, _ := procfs.AllThreads(vm.PID()) // a dead VMM is quiet
	return !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
		stat, err := thread.Stat()
		return err == nil && (stat.State == "R" || stat.State == "D")
	})
}
