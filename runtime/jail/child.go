// Package jail confines a VMM: its lifetime, its user, what it sees and what it may use.
package jail

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Child is a process that cannot outlive the server.
type Child struct {
	process *os.Process
	done    chan struct{}
	err     error
}

// Start runs cmd in a session and a pid namespace of its own, which end when the server
// does, however it ends. cmd.SysProcAttr must not ask for a pid namespace or a
// parent-death signal.
//
// A parent-death signal would not do: it is cleared by setuid, and by the process at will.
// Instead the first process of the namespace reads a pipe that only the server holds. When it
// sees the end of that and exits, the kernel kills the rest.
func Start(cmd *exec.Cmd) (*Child, error) {
	return start(cmd, func() error { return nil })
}

// start calls prepare on the thread that then forks, so that cmd inherits what it changes.
func start(cmd *exec.Cmd, prepare func() error) (*Child, error) {
	anchor := exec.Command("cat")
	anchor.Dir, anchor.Env = "/", []string{}
	anchor.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true}
	lifeline, err := anchor.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := anchor.Start(); err != nil {
		return nil, fmt.Errorf("make a pid namespace: %w", err)
	}
	release := func() {
		lifeline.Close()
		_ = anchor.Wait() // says nothing about cmd
	}

	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid = true // the terminal's Ctrl-C is for the server, which then saves its VMs
	err = onSpareThread(func() error {
		ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/pid", anchor.Process.Pid))
		if err != nil {
			return err
		}
		defer ns.Close()
		if err := prepare(); err != nil {
			return err
		}
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWPID); err != nil {
			return fmt.Errorf("enter the pid namespace: %w", err)
		}
		return cmd.Start()
	})
	if err != nil {
		release()
		return nil, err
	}

	c := &Child{process: cmd.Process, done: make(chan struct{})}
	// Removing its mounts takes RCU grace periods, which the process's exit need not wait for.
	mounts, _ := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", c.PID()))
	go func() {
		defer mounts.Close()
		awaitExit(cmd.Process.Pid)
		c.err = cmd.Wait()
		close(c.done)
		release()
	}()
	return c, nil
}

// awaitExit waits in the network poller, where Wait alone would hold a thread for each VM.
// If it cannot, it returns early and Wait does the waiting.
func awaitExit(pid int) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	defer pidfd.Close()
	if raw, err := pidfd.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready != 0
		})
	}
}

// onSpareThread runs f on a thread that is destroyed afterwards.
func onSpareThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot be destroyed, and /proc/self describes it.
			defer runtime.UnlockOSThread()
			result <- onSpareThread(f)
			return
		}
		result <- f()
	}()
	return <-result
}

// PID is the process's id as the server sees it.
func (c *Child) PID() int { return c.process.Pid }

// Kill ends the process and waits until it is gone.
func (c *Child) Kill() {
	_ = c.process.Kill() // fails only if it has ended
	<-c.done
}

// Done is closed when the process has ended and its output has been copied.
func (c *Child) Done() <-chan struct{} { return c.done }

// Err is nil until Done, and then what exec.Cmd.Wait returned.
func (c *Child) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}
