package agent

import (
	"encoding/binary"
	"errors"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

// waker answers the wake port. A visitor waits for every instruction that it runs.
type waker struct {
	listener, random uintptr
	gateway          uint32 // as it lies in memory

	// answered is the last wake's connection, or 0. It is left open, because closing it would
	// put the kernel's code for that ahead of the app's.
	answered atomic.Uintptr

	// What the kernel reads and writes is here, where it cannot move.
	peer     unix.RawSockaddrInet4
	peerSize uint32
	message  wire.Wake
	answer   byte
}

func newWaker() (*waker, error) {
	listener, err := listen(wire.WakePort)
	if err != nil {
		return nil, err
	}
	random, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	w := &waker{listener: uintptr(listener), random: uintptr(random), gateway: binary.NativeEndian.Uint32(gateway.AsSlice())}
	// Its connections inherit this, and end with a reset that needs no answer.
	return w, errors.Join(err, unix.SetsockoptLinger(listener, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
}

func (w *waker) serve() {
	for {
		conn := w.serveUntilReset()
		if resetOutbound() != nil {
			w.answer = wire.WakeFailed
		}
		w.reply(conn)
	}
}

// serveUntilReset answers wakes without the Go runtime, until one asks for more than the clock
// and the generator. It returns that one's connection, unanswered.
//
//go:nosplit
//go:norace
func (w *waker) serveUntilReset() uintptr {
	leaveRuntime()
	for {
		w.peerSize = unix.SizeofSockaddrInet4
		conn, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, w.listener, uintptr(unsafe.Pointer(&w.peer)), uintptr(unsafe.Pointer(&w.peerSize)), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0, 0)
		if errno != 0 {
			continue
		}
		size, _, _ := syscall.RawSyscall6(unix.SYS_READ, conn, uintptr(unsafe.Pointer(&w.message)), unsafe.Sizeof(w.message), 0, 0, 0)
		if size != unsafe.Sizeof(w.message) || *(*uint32)(unsafe.Pointer(&w.peer.Addr)) != w.gateway {
			_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, conn, 0, 0, 0, 0, 0)
			continue
		}
		_, _, clock := syscall.RawSyscall6(unix.SYS_CLOCK_SETTIME, unix.CLOCK_REALTIME, uintptr(unsafe.Pointer(&w.message.Seconds)), 0, 0, 0, 0)
		_, _, mixed := syscall.RawSyscall6(unix.SYS_IOCTL, w.random, unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&w.message.EntropyBits)), 0, 0, 0)
		_, _, reseeded := syscall.RawSyscall6(unix.SYS_IOCTL, w.random, unix.RNDRESEEDCRNG, 0, 0, 0, 0)
		w.message.Seed = [len(w.message.Seed)]byte{}
		w.answer = wire.WakeDone
		if clock|mixed|reseeded != 0 {
			w.answer = wire.WakeFailed
		}
		if w.message.ResetOutbound != 0 {
			enterRuntime()
			return conn
		}
		w.reply(conn)
	}
}

//go:nosplit
//go:norace
func (w *waker) reply(conn uintptr) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, conn, uintptr(unsafe.Pointer(&w.answer)), 1, 0, 0, 0)
	w.keep(conn)
}

// keep closes the connection that was kept open before this one.
//
//go:nosplit
//go:norace
func (w *waker) keep(conn uintptr) {
	if old := w.answered.Swap(conn); old != 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, old, 0, 0, 0, 0, 0)
	}
}
