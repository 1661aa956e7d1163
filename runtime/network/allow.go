package network

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
)

// MaxAllowed is how many exceptions one app can have.
const MaxAllowed = 32

// CheckAllow says why Allow would refuse a list.
func CheckAllow(targets []netip.AddrPort) error {
	if len(targets) > MaxAllowed {
		return fmt.Errorf("an app can be allowed at most %d addresses, not %d", MaxAllowed, len(targets))
	}
	for _, target := range targets {
		addr := target.Addr()
		if !addr.Is4() || target.Port() == 0 || slices.ContainsFunc(unroutable, func(p netip.Prefix) bool { return p.Contains(addr) }) {
			return fmt.Errorf("cannot allow %s: give the IPv4 address and port of one host, such as 10.0.0.5:5432", target)
		}
	}
	return nil
}

// Allow replaces the private addresses and ports that the guest may reach, and cuts open
// connections to those that are no longer listed. A loopback address means the host's: the
// guest finds that TCP port on its gateway.
func (s *Slot) Allow(targets []netip.AddrPort) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Equal(targets, s.allowed) {
		return nil
	}
	if err := CheckAllow(targets); err != nil {
		return err
	}
	for target, stop := range s.relays {
		if !slices.Contains(targets, target) {
			stop()
			delete(s.relays, target)
		}
	}
	routed := slices.DeleteFunc(slices.Clone(targets), func(t netip.AddrPort) bool { return t.Addr().IsLoopback() })
	if err := s.ns.do(func() error { return setAllowedRules(routed) }); err != nil {
		return fmt.Errorf("allow %v: %w", targets, err)
	}
	s.allowed = routed
	for _, target := range targets {
		if !target.Addr().IsLoopback() {
			continue
		}
		if err := s.startRelay(target); err != nil {
			return fmt.Errorf("allow %s: %w", target, err)
		}
		s.allowed = append(s.allowed, target)
	}
	s.allowed = slices.Clone(targets)
	return nil
}

func (s *Slot) startRelay(target netip.AddrPort) error {
	if s.relays[target] != nil {
		return nil
	}
	ctx, stop := context.WithCancel(s.ctx)
	if err := s.serve(ctx, int(target.Port()), func(conn net.Conn) { s.relay(ctx, conn, target) }); err != nil {
		stop()
		return err
	}
	s.relays[target] = stop
	return nil
}

func (s *Slot) relay(ctx context.Context, inner net.Conn, target netip.AddrPort) {
	defer inner.Close()
	if s.network.expired() {
		return
	}
	outer, err := new(net.Dialer).DialTCP(ctx, "tcp4", netip.AddrPort{}, target)
	if err != nil {
		return
	}
	defer outer.Close()
	defer context.AfterFunc(ctx, func() { outer.Close() })()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if _, err := io.Copy(leasedWriter{outer, s.network}, inner); err != nil {
			outer.Close()
		}
		_ = outer.CloseWrite() // fails only when the other copy has ended too
	}()
	if _, err := io.Copy(inner, outer); err == nil && inner.(*guestConn).CloseWrite() == nil {
		<-sent
	}
}

// leasedWriter passes nothing on once outbound access has expired.
type leasedWriter struct {
	io.Writer
	network *Network
}

func (w leasedWriter) Write(p []byte) (int, error) {
	if w.network.expired() {
		return 0, net.ErrClosed
	}
	return w.Writer.Write(p)
}
