package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Frozen is the host's end of an idle connection to a stopped guest. It can be thawed in the
// slot of any copy of that guest, which notices nothing.
type Frozen struct {
	Local    uint16    `json:"local"` // ports
	Remote   uint16    `json:"remote"`
	Sent     uint32    `json:"sent"` // sequence numbers
	Received uint32    `json:"received"`
	Segment  uint32    `json:"segment"`
	Clock    uint32    `json:"clock"`
	Options  uint8     `json:"options"` // as in struct tcp_info
	Scales   uint8     `json:"scales"`
	Window   [5]uint32 `json:"window"` // a struct tcp_repair_window
	// Spoiled says that the guest had written to it or closed it. It is good only for a reset.
	Spoiled bool `json:"spoiled,omitempty"`
}

// From linux/tcp.h.
const (
	receiveQueue, sendQueue          = 1, 2
	hasTimestamps, hasSACK, hasScale = 1, 2, 4
)

// Freeze closes a connection from Dial without a word to the guest, which must be stopped.
func Freeze(conn *net.TCPConn) (f Frozen, err error) {
	defer conn.Close()
	socket, err := conn.SyscallConn()
	if err != nil {
		return f, err
	}
	f.Local, f.Remote = uint16(conn.LocalAddr().(*net.TCPAddr).Port), uint16(conn.RemoteAddr().(*net.TCPAddr).Port)
	err = withOptions(socket, func(o *options) {
		var info struct {
			state           uint8
			_               [4]uint8
			options, scales uint8
		}
		set(o, unix.TCP_REPAIR, int32(unix.TCP_REPAIR_ON))
		get(o, unix.TCP_INFO, &info)
		set(o, unix.TCP_REPAIR_QUEUE, int32(sendQueue))
		get(o, unix.TCP_QUEUE_SEQ, &f.Sent)
		set(o, unix.TCP_REPAIR_QUEUE, int32(receiveQueue))
		get(o, unix.TCP_QUEUE_SEQ, &f.Received)
		get(o, unix.TCP_MAXSEG, &f.Segment)
		get(o, unix.TCP_TIMESTAMP, &f.Clock)
		get(o, unix.TCP_REPAIR_WINDOW, &f.Window)
		unread, err := unix.IoctlGetInt(int(o.fd), unix.SIOCINQ)
		f.Options, f.Scales = info.options, info.scales
		f.Spoiled = info.state != unix.BPF_TCP_ESTABLISHED || unread > 0 || err != nil
	})
	if err != nil {
		return f, fmt.Errorf("save a connection to the guest: %w", err)
	}
	return f, nil
}

// Thaw makes a frozen connection again, with no handshake. It must come before the guest runs.
func (s *Slot) Thaw(ctx context.Context, f Frozen) (*net.TCPConn, error) {
	conn, err := s.dial(ctx, f.Local, f.Remote, func(socket syscall.RawConn) error {
		return withOptions(socket, func(o *options) {
			set(o, unix.TCP_REPAIR, int32(unix.TCP_REPAIR_ON))
			set(o, unix.TCP_REPAIR_QUEUE, int32(sendQueue))
			set(o, unix.TCP_QUEUE_SEQ, f.Sent)
			set(o, unix.TCP_REPAIR_QUEUE, int32(receiveQueue))
			set(o, unix.TCP_QUEUE_SEQ, f.Received)
			set(o, unix.TCP_MAXSEG, min(max(f.Segment, 536), 32767)) // the guest chose it
		})
	})
	if err != nil {
		return nil, fmt.Errorf("restore a connection to the guest: %w", err)
	}
	socket, err := conn.SyscallConn()
	if err == nil {
		err = withOptions(socket, f.negotiate)
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("restore a connection to the guest: %w", err)
	}
	return conn, nil
}

// negotiate sets what the handshake had agreed, and ends the repair.
func (f Frozen) negotiate(o *options) {
	for flag, option := range map[uint8]unix.TCPRepairOpt{
		hasTimestamps: {Code: unix.TCPOPT_TIMESTAMP},
		hasSACK:       {Code: unix.TCPOPT_SACK_PERMITTED},
		hasScale:      {Code: unix.TCPOPT_WINDOW, Val: uint32(f.Scales&15) | uint32(f.Scales>>4)<<16},
	} {
		if f.Options&flag != 0 {
			set(o, unix.TCP_REPAIR_OPTIONS, option)
		}
	}
	set(o, unix.TCP_TIMESTAMP, f.Clock)
	set(o, unix.TCP_REPAIR_WINDOW, f.Window)
	set(o, unix.TCP_REPAIR, int32(unix.TCP_REPAIR_OFF_NO_WP))
}

// options reads and writes a socket's TCP options, until one fails.
type options struct {
	fd  uintptr
	err error
}

func withOptions(socket syscall.RawConn, do func(*options)) error {
	var o options
	err := socket.Control(func(fd uintptr) {
		o.fd = fd
		do(&o)
	})
	return errors.Join(err, o.err)
}

func set[T any](o *options, name int, value T) {
	if o.err == nil {
		raw := unsafe.String((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value))
		o.err = os.NewSyscallError("setsockopt", unix.SetsockoptString(int(o.fd), unix.IPPROTO_TCP, name, raw))
	}
}

func get[T any](o *options, name uintptr, value *T) {
	if o.err != nil {
		return
	}
	size := uint32(unsafe.Sizeof(*value))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, o.fd, unix.IPPROTO_TCP, name, uintptr(unsafe.Pointer(value)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		o.err = os.NewSyscallError("getsockopt", errno)
	}
}
