// Command torpor-init is the first process of every Torpor VM.
package main

import (
	"fmt"
	"os"
	"runtime"

	"torpor/runtime/guest/agent"
)

// The agent ends threads that it has moved into another root, which the first thread must never be.
func init() { runtime.LockOSThread() }

func main() {
	if os.Getpid() != 1 || os.Args[0] != "/init" {
		fmt.Fprintln(os.Stderr, "torpor-init runs only inside Torpor's VMs: the command that you want is torpor")
		os.Exit(2)
	}
	failed := make(chan error)
	go func() { failed <- agent.Run() }()
	// When init exits the kernel panics, and that ends the VM.
	fmt.Fprintln(os.Stderr, "torpor-init:", <-failed)
	os.Exit(1)
}
