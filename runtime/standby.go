package runtime

import (
	"context"
	"net"
	"sync"
	"time"

	"torpor/runtime/guest/wire"
	"torpor/runtime/network"
)

// An app that takes longer to accept a connection goes without.
const standByPatience = time.Second

// standby holds the connections that a guest accepts before it sleeps, so that no visitor waits
// while it does: that is much of the code of a wake. Both maps are by the port asked for.
type standby struct {
	mu     sync.Mutex // guards both
	live   map[int]*net.TCPConn
	frozen map[int]network.Frozen // from Save to Resume; never changed in place
}

// StandBy opens the connections of the next wake: to init, and to a port of the app unless that
// is 0. Only a snapshot may follow. After Resume the caller must take the app's with Standing.
func (vm *VM) StandBy(ctx context.Context, port int) {
	ctx, cancel := context.WithTimeout(ctx, standByPatience)
	defer cancel()
	// After a failure the wake makes its own connection.
	if port != 0 {
		if conn, err := vm.guest.Dial(ctx, port); err == nil {
			vm.standby.put(port, conn.(*net.TCPConn))
		}
	}
	if conn, err := vm.guest.StandBy(ctx); err == nil {
		vm.standby.put(wire.WakePort, conn.(*net.TCPConn))
	}
}

// Standing hands over the connection that StandBy made to a port, or returns nil. Nothing has
// been sent on it, but like any idle connection the app may close it at any moment.
func (vm *VM) Standing(port int) net.Conn {
	s := &vm.standby
	s.mu.Lock()
	defer s.mu.Unlock()
	conn, ok := s.live[port]
	if !ok {
		return nil
	}
	delete(s.live, port)
	return conn
}

// dial is how the VM's guest.Client connects.
func (vm *VM) dial(ctx context.Context, port int) (net.Conn, error) {
	if port == wire.WakePort {
		if conn := vm.Standing(port); conn != nil {
			return conn, nil
		}
	}
	return vm.cell.slot.Dial(ctx, port)
}

func (s *standby) put(port int, conn *net.TCPConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.live[port]; ok {
		reset(old)
	}
	s.live[port] = conn
}

// freeze returns the connections of a stopped guest, for its snapshot.
func (s *standby) freeze() (map[int]network.Frozen, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.live) == 0 {
		return s.frozen, nil
	}
	s.frozen = map[int]network.Frozen{}
	for port, conn := range s.live {
		delete(s.live, port)
		frozen, err := network.Freeze(conn)
		if err != nil {
			return nil, err
		}
		s.frozen[port] = frozen
	}
	return s.frozen, nil
}

// thaw comes before the guest runs. A packet of its that found no socket would be reset.
func (s *standby) thaw(ctx context.Context, slot *network.Slot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for port, frozen := range s.frozen {
		conn, err := slot.Thaw(context.WithoutCancel(ctx), frozen)
		switch {
		case err != nil:
			return err
		case frozen.Spoiled:
			reset(conn)
		default:
			s.live[port] = conn
		}
	}
	s.frozen = nil
	return nil
}

// close lets go of the connections, which would keep the VM's network alive.
func (s *standby) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.live {
		reset(conn)
	}
	clear(s.live)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // it fails only if the connection is already gone
	conn.Close()
}
