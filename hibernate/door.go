package hibernate

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"torpor/app"
)

// An idle connection is kept for less time than any common server keeps its end, so that a
// request does not cross the server's close.
const (
	idleConnTime = time.Second
	maxIdleConns = 256
)

// door admits visits to one VM, and knows who is inside. The zero door is shut.
type door struct {
	mu     sync.Mutex // guards all
	isOpen bool
	inside map[*visit]bool
	empty  chan struct{} // closed when the last visit leaves a shut door
	idle   []idleConn    // oldest first
	reaper *time.Timer
}

type idleConn struct {
	net.Conn
	port  int
	since time.Time
}

// visit keeps a VM awake. With a connection, it is the app.Conn.
type visit struct {
	net.Conn
	inst     *instance
	entry    *entry
	why      string
	port     int
	outside  bool // counts as a use of a preview
	wake     *app.Wake
	reused   bool
	released atomic.Bool
}

func (d *door) open() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isOpen = true
}

func (d *door) enter(v *visit) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.isOpen {
		return false
	}
	if d.inside == nil {
		d.inside = map[*visit]bool{}
	}
	d.inside[v] = true
	return true
}

// shut admits no more visits. The channel is closed when those inside have left.
func (d *door) shut() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isOpen = false
	d.dropIdle(len(d.idle))
	empty := make(chan struct{})
	if len(d.inside) == 0 {
		close(empty)
	} else {
		d.empty = empty
	}
	return empty
}

// shutIf shuts the door only if nobody is inside and idle still holds.
func (d *door) shutIf(idle func() bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.inside) > 0 || !idle() {
		return false
	}
	d.isOpen = false
	return true
}

// cut closes the connections of those inside.
func (d *door) cut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for v := range d.inside {
		if v.Conn != nil {
			v.Conn.Close()
		}
	}
}

// visitors returns how many are inside, and why one of them is.
func (d *door) visitors() (n int, why string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for v := range d.inside {
		why = max(why, v.why)
	}
	return len(d.inside), why
}

// attach gives a visit its connection.
func (d *door) attach(v *visit, conn net.Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v.Conn = conn
}

// reuse gives a visit the newest idle connection that the app has not closed.
func (d *door) reuse(v *visit) bool {
	for {
		d.mu.Lock()
		i := len(d.idle) - 1
		for i >= 0 && d.idle[i].port != v.port {
			i--
		}
		if i < 0 {
			v.Conn = nil
			d.mu.Unlock()
			return false
		}
		v.Conn = d.idle[i].Conn
		d.idle = slices.Delete(d.idle, i, i+1)
		d.mu.Unlock()
		if v.reused = silent(v.Conn); v.reused {
			return true
		}
		v.Conn.Close()
	}
}

// silent reports whether a connection is open, with nothing to read.
func silent(conn net.Conn) bool {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return false
	}
	var peeked error
	err = raw.Control(func(fd uintptr) {
		_, _, peeked = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	})
	return err == nil && errors.Is(peeked, syscall.EAGAIN)
}

func (d *door) leave(v *visit, keep bool, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case v.Conn == nil:
	case keep && d.isOpen && len(d.idle) < maxIdleConns:
		d.keep(idleConn{v.Conn, v.port, now})
	default:
		v.Conn.Close()
	}
	delete(d.inside, v)
	if len(d.inside) == 0 && d.empty != nil {
		close(d.empty)
		d.empty = nil
	}
}

// offer adds an idle connection that no visit has used.
func (d *door) offer(conn net.Conn, port int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keep(idleConn{conn, port, time.Now()})
}

func (d *door) keep(c idleConn) {
	d.idle = append(d.idle, c)
	if d.reaper == nil {
		d.reaper = time.AfterFunc(idleConnTime, d.reap)
	}
}

func (d *door) reap() {
	d.mu.Lock()
	defer d.mu.Unlock()
	stale := 0
	for stale < len(d.idle) && time.Since(d.idle[stale].since) >= idleConnTime {
		stale++
	}
	if d.dropIdle(stale); len(d.idle) == 0 {
		d.reaper = nil
	} else {
		d.reaper.Reset(idleConnTime - time.Since(d.idle[0].since))
	}
}

func (d *door) closeIdle() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropIdle(len(d.idle))
}

func (d *door) dropIdle(n int) {
	for _, c := range d.idle[:n] {
		c.Close()
	}
	d.idle = slices.Delete(d.idle, 0, n)
}

func (v *visit) Wake() *app.Wake { return v.wake }
func (v *visit) Reused() bool    { return v.reused }

// NetConn is the socket to the guest.
func (v *visit) NetConn() net.Conn { return v.Conn }

func (v *visit) CloseWrite() error {
	return v.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

func (v *visit) Close() error {
	v.Release(false)
	return nil
}

func (v *visit) Release(keep bool) {
	if v.released.Swap(true) {
		return
	}
	now := time.Now()
	v.entry.lastUse.set(now)
	if v.outside {
		v.entry.lastVisit.set(now)
	}
	if keep {
		keep = v.SetDeadline(time.Time{}) == nil
	}
	v.inst.door.leave(v, keep, now)
	if v.wake != nil {
		v.inst.vm.Served()
	}
}
