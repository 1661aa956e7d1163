package agent

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

// Sets of TCP states.
const (
	listening = 1 << unix.BPF_TCP_LISTEN
	connected = 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_FIN_WAIT1 |
		1<<unix.BPF_TCP_FIN_WAIT2 | 1<<unix.BPF_TCP_CLOSE_WAIT
)

// socket is a TCP socket as the kernel's sock_diag interface names it.
type socket struct {
	family byte
	id     [48]byte // a struct inet_diag_sockid
}

func (s socket) port() int { return int(binary.BigEndian.Uint16(s.id[:])) }

func (s socket) peer() netip.Addr {
	if s.family == unix.AF_INET {
		return netip.AddrFrom4([4]byte(s.id[20:]))
	}
	return netip.AddrFrom16([16]byte(s.id[20:])).Unmap()
}

// diagnose makes one sock_diag request, and returns the sockets in its answer.
func diagnose(kind, flags uint16, states uint32, about socket) ([]socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)

	var buf [4096]byte
	order := binary.NativeEndian
	request := order.AppendUint32(buf[:0], uint32(unix.SizeofNlMsghdr+8+len(about.id)))
	request = order.AppendUint16(order.AppendUint16(request, kind), unix.NLM_F_REQUEST|flags)
	request = append(order.AppendUint64(request, 0), about.family, unix.IPPROTO_TCP, 0, 0)
	request = append(order.AppendUint32(request, states), about.id[:]...)
	if _, err := unix.Write(fd, request); err != nil {
		return nil, err
	}
	var found []socket
	for {
		n, err := unix.Read(fd, buf[:])
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buf[:n])
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				if code := int32(order.Uint32(m.Data)); code < 0 {
					return nil, unix.Errno(-code)
				}
				return found, nil
			}
			found = append(found, socket{family: m.Data[0], id: [48]byte(m.Data[4:])})
		}
	}
}

func sockets(states uint32) ([]socket, error) {
	v4, err4 := diagnose(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, states, socket{family: unix.AF_INET})
	v6, err6 := diagnose(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, states, socket{family: unix.AF_INET6})
	return append(v4, v6...), errors.Join(err4, err6)
}

func initsPort(port int) bool { return port == wire.WakePort || port == wire.ControlPort }

// openPorts lists, in order, the ports on which anything but init listens.
func openPorts() (wire.Ports, error) {
	listeners, err := sockets(listening)
	var ports wire.Ports
	for _, s := range listeners {
		if !initsPort(s.port()) {
			ports = append(ports, s.port())
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports), err
}

// resetOutbound fails every connection that the guest opened to somewhere else.
func resetOutbound() error {
	ports, err := openPorts()
	if err != nil {
		return err
	}
	all, err := sockets(connected)
	if err != nil {
		return err
	}
	for _, s := range all {
		peer := s.peer()
		inbound := peer == gateway && (initsPort(s.port()) || slices.Contains(ports, s.port()))
		if inbound || peer.IsLoopback() || peer == ownAddress {
			continue
		}
		// A socket may have closed since it was listed.
		if _, err := diagnose(unix.SOCK_DESTROY, unix.NLM_F_ACK, 0, s); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
			return err
		}
	}
	return nil
}
