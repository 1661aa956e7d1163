package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Slot is the network of one VM.
type Slot struct {
	network *Network
	number  int
	ns      namespace
	// ctx ends at Close, and with it whatever serves the guest.
	ctx    context.Context
	cancel context.CancelFunc

	tapRunning atomic.Bool
	// accepted counts the guest's open connections to its gateway.
	accepted atomic.Int64

	mu      sync.Mutex // guards allowed and relays
	allowed []netip.AddrPort
	relays  map[netip.AddrPort]context.CancelFunc
}

// NewSlot makes a namespace with a tap that uid can open.
func (n *Network) NewSlot(uid int) (*Slot, error) {
	number, err := n.reserve()
	if err != nil {
		return nil, err
	}
	ns, err := newNamespace()
	if err != nil {
		n.release(number)
		return nil, err
	}
	s := &Slot{network: n, number: number, ns: ns, relays: map[netip.AddrPort]context.CancelFunc{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if err := s.build(uid); err != nil {
		s.Close()
		return nil, fmt.Errorf("make a guest's network: %w", err)
	}
	return s, nil
}

func (s *Slot) build(uid int) error {
	n := s.network
	addresses := slotRange(n.host.server, s.number)
	if err := n.router.attach("slot"+strconv.Itoa(s.number), s.ns, addresses); err != nil {
		return err
	}
	err := s.ns.do(func() error {
		if err := addSlotRules(addresses); err != nil {
			return err
		}
		if err := addTap(uid); err != nil {
			return err
		}
		return routeThrough(uplink, everywhere)
	})
	if err != nil {
		return err
	}
	if err := s.serveDNS(); err != nil {
		return err
	}
	for _, port := range slices.Compact(slices.Sorted(slices.Values(n.cfg.AppPorts))) {
		if err := s.serve(s.ctx, port, func(conn net.Conn) { n.cfg.Serve(conn, port) }); err != nil {
			return err
		}
	}
	return n.register(s)
}

// NS is the namespace for the VMM to join. It is open until Close.
func (s *Slot) NS() *os.File { return s.ns.file }

// Dial connects to a port of the guest, once a VMM has opened the tap. The connection is
// a *net.TCPConn.
func (s *Slot) Dial(ctx context.Context, port int) (net.Conn, error) {
	conn, err := s.dial(ctx, 0, uint16(port), func(syscall.RawConn) error { return nil })
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// dial calls prepare on the new socket. A local port of 0 leaves the choice to the kernel.
func (s *Slot) dial(ctx context.Context, local, remote uint16, prepare func(syscall.RawConn) error) (*net.TCPConn, error) {
	leave, err := s.ns.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	dialer := net.Dialer{
		KeepAlive: -1, // a probe would be wasted on a paused guest
		Control: func(_, _ string, socket syscall.RawConn) error {
			leave() // the socket exists, so waiting for the guest need not hold a thread
			return errors.Join(prepare(socket), s.awaitTap(ctx, socket))
		},
	}
	var from netip.AddrPort
	if local != 0 {
		from = netip.AddrPortFrom(netip.IPv4Unspecified(), local)
	}
	return dialer.DialTCP(ctx, "tcp4", from, netip.AddrPortFrom(guestAddr, remote))
}

// awaitTap waits until the tap transmits. The kernel starts its queue a moment after the VMM
// opens it, and a SYN dropped in between would cost a second.
func (s *Slot) awaitTap(ctx context.Context, socket syscall.RawConn) error {
	for pause := 50 * time.Microsecond; !s.tapRunning.Load(); pause = min(2*pause, 5*time.Millisecond) {
		flags, err := unix.NewIfreq(Tap)
		if err != nil {
			return err
		}
		failure := socket.Control(func(fd uintptr) { err = unix.IoctlIfreq(int(fd), unix.SIOCGIFFLAGS, flags) })
		if err := errors.Join(failure, err, ctx.Err(), s.ctx.Err()); err != nil {
			return err
		}
		if flags.Uint16()&unix.IFF_RUNNING != 0 {
			s.tapRunning.Store(true)
			break
		}
		time.Sleep(pause)
	}
	return nil
}

// HasOutbound says whether the guest may hold TCP connections that it opened, which will
// not outlive this slot. In doubt it says yes.
func (s *Slot) HasOutbound() bool {
	if s.accepted.Load() > 0 {
		return true
	}
	var flows []*netlink.ConntrackFlow
	err := s.ns.do(func() error {
		// Listing walks the whole machine's table, so ask for this namespace's count first.
		count, err := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_count")
		if err != nil || string(count) == "0\n" {
			return err
		}
		flows, err = netlink.ConntrackTableList(netlink.ConntrackTable, unix.AF_INET)
		return err
	})
	return err != nil || slices.ContainsFunc(flows, func(flow *netlink.ConntrackFlow) bool {
		tcp, ok := flow.ProtoInfo.(*netlink.ProtoInfoTCP)
		return ok && tcp.State != nl.TCP_CONNTRACK_TIME_WAIT && tcp.State != nl.TCP_CONNTRACK_CLOSE
	})
}

// Close lets go of the namespace. The kernel removes it, with its links and rules, once the
// VMM has exited and the connections from Dial are closed.
func (s *Slot) Close() error {
	s.cancel()
	err := s.ns.close()
	if errors.Is(err, os.ErrClosed) {
		return nil
	}
	s.network.release(s.number)
	return err
}
