package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// home is the server's own namespace. Every thread that is not locked is in it.
var home = sync.OnceValues(func() (*os.File, error) { return os.Open(threadNamespace) })

// namespace is an anonymous network namespace, without IPv6.
type namespace struct{ file *os.File }

func newNamespace() (namespace, error) {
	leave, err := moveThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) })
	if err != nil {
		return namespace{}, fmt.Errorf("make a network namespace: %w", err)
	}
	defer leave()
	// A new namespace inherits the host's IPv4 settings. The rules check sources instead.
	err = errors.Join(
		disableIPv6("all"),
		netlink.LinkSetUp(linkNamed("lo")), // routes need the table that its address brings
		sysctl("ipv4/ip_forward", "1"),
		sysctl("ipv4/conf/all/rp_filter", "0"),
		sysctl("ipv4/conf/default/rp_filter", "0"),
		sysctl("ipv4/tcp_tw_reuse", "1"),  // or TIME_WAIT would limit how often a guest is dialled
		sysctl("ipv4/icmp_ratemask", "0"), // every refusal is reported at once
	)
	if err != nil {
		return namespace{}, err
	}
	file, err := os.Open(threadNamespace)
	return namespace{file}, err
}

// enter moves the calling goroutine into the namespace until leave, which may be called
// more than once. Sockets stay in the namespace in which they were made.
func (ns namespace) enter() (leave func(), err error) {
	return moveThread(func() error { return setns(ns.file) })
}

func (ns namespace) do(work func() error) error {
	leave, err := ns.enter()
	if err != nil {
		return err
	}
	defer leave()
	return work()
}

func (ns namespace) close() error { return ns.file.Close() }

func moveThread(move func() error) (leave func(), err error) {
	back, err := home()
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	if err := move(); err != nil {
		runtime.UnlockOSThread()
		return nil, err
	}
	return sync.OnceFunc(func() {
		if err := setns(back); err != nil {
			// Whatever ran on this thread next would talk to a guest instead of the world.
			panic(fmt.Sprintf("return to the server's network namespace: %v", err))
		}
		runtime.UnlockOSThread()
	}), nil
}

// setns holds the file open meanwhile, so that a concurrent close cannot make its number
// mean another guest's namespace.
func setns(file *os.File) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	if err := raw.Control(func(fd uintptr) { failure = unix.Setns(int(fd), unix.CLONE_NEWNET) }); err != nil {
		return err
	}
	return failure
}

// sysctl sets a value in the calling thread's namespace.
func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}

func disableIPv6(link string) error {
	err := sysctl("ipv6/conf/"+link+"/disable_ipv6", "1")
	if errors.Is(err, fs.ErrNotExist) { // the kernel has no IPv6
		return nil
	}
	return err
}
