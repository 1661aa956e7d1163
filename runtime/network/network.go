// Package network gives each guest a network namespace of its own, and a guarded way out.
//
//	guest -tap- slot -veth- router -veth- host
//
// A slot filters its guest's packets and gives them a source address of their own. The
// router gathers a server's slots behind one host interface, so the host's network
// managers see nothing of guests coming and going. No namespace has a name: all of them,
// with their links and rules, end with the server.
package network

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Config describes one server's network.
type Config struct {
	// ID tells this server from others on the machine, and is the same after a restart.
	ID string
	// IsApp says whether a host name, in lower case and without a final dot, is an app's.
	// Guests resolve such names to their gateway. It may be nil.
	IsApp func(host string) bool
	// Serve is handed the connections that guests make to their gateway on AppPorts. It is
	// called on a goroutine of its own, and must close the connection.
	AppPorts []int
	Serve    func(conn net.Conn, port int)
	Log      *slog.Logger
}

// Network makes slots.
type Network struct {
	cfg    Config
	router *router
	host   *host
	// expiry is the CLOCK_BOOTTIME at which outbound access ends, or 0 for never.
	expiry atomic.Int64

	mu    sync.Mutex // guards slots and last
	slots map[int]*Slot
	last  int
}

// New connects a router to the host. It takes over what a killed server left behind.
func New(cfg Config) (*Network, error) {
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	r, err := newRouter()
	if errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("guests' networks need root; run the server with sudo: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("make the guests' router (needs Linux 5.12 or later, with nftables): %w", err)
	}
	h, err := connectHost(cfg.ID, r, cfg.Log)
	if err != nil {
		r.ns.close()
		return nil, fmt.Errorf("connect guests to the host (needs Linux 5.12 or later, with veth and nftables): %w", err)
	}
	return &Network{cfg: cfg, router: r, host: h, slots: map[int]*Slot{}}, nil
}

// Close closes every slot. The last server on a machine also undoes the changes to the host.
func (n *Network) Close() error {
	n.mu.Lock()
	slots := n.slots
	n.slots = nil
	n.mu.Unlock()
	if slots == nil {
		return nil
	}
	var errs []error
	for _, s := range slots {
		if s != nil {
			errs = append(errs, s.Close())
		}
	}
	return errors.Join(append(errs, n.host.close(), n.router.ns.close())...)
}

// ExpireOutbound ends all guests' outbound access after the given time, unless it is called
// again. The kernel keeps the timer, so it runs out even if the server is frozen.
func (n *Network) ExpireOutbound(after time.Duration) error {
	n.expiry.Store(bootTime() + int64(max(after, 0)))
	return n.router.expire(after)
}

// expired is the same deadline, for what the server relays itself.
func (n *Network) expired() bool {
	expiry := n.expiry.Load()
	return expiry != 0 && bootTime() >= expiry
}

func bootTime() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return now.Nano()
}

// reserve takes slot numbers in turn, so that the host has forgotten a number's flows long
// before it is used again.
func (n *Network) reserve() (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.slots == nil {
		return 0, net.ErrClosed
	}
	for range maxSlots {
		n.last = n.last%maxSlots + 1
		if _, taken := n.slots[n.last]; !taken {
			n.slots[n.last] = nil
			return n.last, nil
		}
	}
	return 0, fmt.Errorf("all %d network slots are in use", maxSlots)
}

func (n *Network) register(s *Slot) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.slots == nil {
		return net.ErrClosed
	}
	n.slots[s.number] = s
	return nil
}

func (n *Network) release(number int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.slots, number)
}
