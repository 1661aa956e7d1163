package agent

import (
	"encoding/binary"
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

// waker answers the wake port. A visitor waits for every instruction that it runs.
type waker struct {
	roots            *roots
	logs             *logs
	names            nameFiles
	listener, random uintptr
	gateway          uint32 // as it lies in memory

	// answered is the last wake's connection, or 0. It is left open, because closing it would
	// put the kernel's code for that ahead of the app's.
	answered uintptr
	standing bool // the next message may come on answered

	// What the kernel reads and writes is here, where it cannot move.
	peer     unix.RawSockaddrInet4
	peerSize uint32
	message  struct {
		wire.Wake
		wire.Identity
	}
	named  bool // the message has its Identity
	polled [2]unix.PollFd
	answer byte
	pause  unix.Timespec
}

func newWaker(roots *roots, logs *logs) (*waker, error) {
	listener, err := listen(wire.WakePort)
	if err != nil {
		return nil, err
	}
	names, err := openNameFiles()
	if err != nil {
		return nil, err
	}
	random, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	w := &waker{roots: roots, logs: logs, names: names, pause: unix.Timespec{Nsec: 300_000}}
	w.listener, w.random, w.gateway = uintptr(listener), uintptr(random), binary.NativeEndian.Uint32(gateway.AsSlice())
	// Its connections inherit this, and end with a reset that needs no answer.
	return w, errors.Join(err, unix.SetsockoptLinger(listener, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
}

func (w *waker) serve() {
	for {
		conn := w.serveUntilReset()
		w.reply(conn, outcome(resetOutbound() == nil))
	}
}

// serveUntilReset does its tasks without the Go runtime, until one needs connections reset. It
// returns that one's connection, unanswered.
//
//go:nosplit
//go:norace
func (w *waker) serveUntilReset() uintptr {
	leaveRuntime()
	for {
		conn := w.accept()
		if w.message.Task == wire.TaskSync {
			w.keep(0)
			w.reply(conn, w.prepareForSleep())
			w.keep(0)
			continue
		}
		if w.message.Task == wire.TaskStandBy {
			w.reply(conn, wire.WakeDone)
			w.standing = true
			continue
		}
		done := w.refresh() && (!w.named || w.names.identify(&w.message.Identity))
		if done && w.message.Task == wire.TaskWakeReset {
			enterRuntime()
			return conn
		}
		w.reply(conn, outcome(done))
	}
}

// accept waits for a whole message from the host.
//
//go:nosplit
//go:norace
func (w *waker) accept() uintptr {
	for {
		conn := w.next()
		if conn == 0 {
			w.sleep() // a signal, or the app has used up the machine's memory or files
			continue
		}
		size, _, _ := syscall.RawSyscall6(unix.SYS_READ, conn, uintptr(unsafe.Pointer(&w.message)), unsafe.Sizeof(w.message), 0, 0, 0)
		w.named = size == unsafe.Sizeof(w.message)
		if w.named || size == unsafe.Sizeof(w.message.Wake) {
			return conn
		}
		_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, conn, 0, 0, 0, 0, 0)
	}
}

// next waits for a connection of the host's that has something to read. It may return 0.
//
//go:nosplit
//go:norace
func (w *waker) next() (conn uintptr) {
	// Waiting in accept would make the next socket now, ahead of the app's request.
	w.polled = [2]unix.PollFd{{Fd: int32(w.listener), Events: unix.POLLIN}, {Fd: -1, Events: unix.POLLIN}}
	if w.standing {
		w.polled[1].Fd = int32(w.answered)
	}
	const forever = ^uintptr(0)
	if _, _, errno := syscall.RawSyscall6(unix.SYS_POLL, uintptr(unsafe.Pointer(&w.polled)), 2, forever, 0, 0, 0); errno != 0 {
		return 0
	}
	if w.polled[1].Revents != 0 {
		conn, w.answered, w.standing = w.answered, 0, false
		return conn
	}
	w.peerSize = unix.SizeofSockaddrInet4
	conn, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, w.listener, uintptr(unsafe.Pointer(&w.peer)), uintptr(unsafe.Pointer(&w.peerSize)), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0, 0)
	if errno != 0 {
		return 0
	}
	if *(*uint32)(unsafe.Pointer(&w.peer.Addr)) != w.gateway {
		_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, conn, 0, 0, 0, 0, 0)
		return 0
	}
	return conn
}

// refresh sets the clock and reseeds the generator.
//
//go:nosplit
//go:norace
func (w *waker) refresh() bool {
	_, _, clock := syscall.RawSyscall6(unix.SYS_CLOCK_SETTIME, unix.CLOCK_REALTIME, uintptr(unsafe.Pointer(&w.message.Seconds)), 0, 0, 0, 0)
	_, _, mixed := syscall.RawSyscall6(unix.SYS_IOCTL, w.random, unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&w.message.EntropyBits)), 0, 0, 0)
	_, _, reseeded := syscall.RawSyscall6(unix.SYS_IOCTL, w.random, unix.RNDRESEEDCRNG, 0, 0, 0, 0)
	return clock|mixed|reseeded == 0
}

// prepareForSleep syncs the disks, and ends the log's delay, which would otherwise end during the wake.
//
//go:nosplit
//go:norace
func (w *waker) prepareForSleep() (answer byte) {
	w.logs.hurry()
	switch {
	case w.roots.syncDisks() != 0:
		return wire.WakeFailed
	case w.logs.unread():
		return wire.WakeUnread
	}
	return wire.WakeDone
}

//go:nosplit
//go:norace
func outcome(done bool) (answer byte) {
	if done {
		return wire.WakeDone
	}
	return wire.WakeFailed
}

//go:nosplit
//go:norace
func (w *waker) sleep() {
	_, _, _ = syscall.RawSyscall6(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&w.pause)), 0, 0, 0, 0, 0)
}

//go:nosplit
//go:norace
func (w *waker) reply(conn uintptr, answer byte) {
	w.answer = answer
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, conn, uintptr(unsafe.Pointer(&w.answer)), 1, 0, 0, 0)
	w.keep(conn)
}

// keep closes the connection that was kept open before this one.
//
//go:nosplit
//go:norace
func (w *waker) keep(conn uintptr) {
	if w.answered != 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, w.answered, 0, 0, 0, 0, 0)
	}
	w.answered, w.standing = conn, false
}
