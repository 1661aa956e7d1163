package agent

import _ "unsafe" // for linkname

// Between these two calls a goroutine is, to the Go runtime, inside one blocking system call.
// It can make any number of raw ones there without waking the scheduler or its monitor thread,
// which would run far more code than the calls do. It must not allocate, store a pointer or
// grow its stack, and both calls must come from the same frame.

//go:linkname leaveRuntime runtime.entersyscallblock
func leaveRuntime()

//go:linkname enterRuntime runtime.exitsyscall
func enterRuntime()
