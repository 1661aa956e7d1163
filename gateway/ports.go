package gateway

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"torpor/app"
)

const portRetry = 2 * time.Second

// ports listens on the raw TCP ports that the catalog's records name.
type ports struct {
	g    *Gateway
	mu   sync.Mutex // guards open, and each port's listener
	open map[netip.AddrPort]*port
}

type port struct {
	app.TCPPort
	owner    string       // the record's ID
	listener net.Listener // nil while the address cannot be had
}

func portsOf(rec *app.Record) []app.TCPPort {
	if rec == nil || !rec.Removed.IsZero() {
		return nil
	}
	return rec.Ports
}

func (p *ports) follow() {
	p.g.cfg.Catalog.Watch(func(old, next *app.Record) {
		if !slices.Equal(portsOf(old), portsOf(next)) {
			p.update(old, next)
		}
	})
	for _, rec := range p.g.cfg.Catalog.All() {
		p.update(nil, rec)
	}
}

func (p *ports) update(old, next *app.Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, spec := range portsOf(old) {
		if pt := p.open[spec.Listen]; pt != nil && pt.owner == old.ID && !slices.Contains(portsOf(next), spec) {
			p.drop(pt)
		}
	}
	for _, spec := range portsOf(next) {
		if p.open[spec.Listen] != nil || p.g.stopping.Err() != nil {
			continue
		}
		pt := &port{TCPPort: spec, owner: next.ID}
		p.open[spec.Listen] = pt
		if err := p.listen(pt); err != nil {
			p.g.warn("cannot open a TCP port", next, err)
			p.g.cfg.Catalog.AddEvent(next.ID, app.Event{Time: time.Now(), Kind: "port",
				Message: fmt.Sprintf("%v: free that address, or give the app another", err)})
		}
	}
}

// listen tries until it succeeds or the port is dropped. The caller holds mu.
func (p *ports) listen(pt *port) (err error) {
	if pt.listener, err = net.Listen("tcp", pt.Listen.String()); err == nil {
		go p.accept(pt)
		return nil
	}
	time.AfterFunc(portRetry, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.open[pt.Listen] == pt {
			_ = p.listen(pt) // the first failure was reported
		}
	})
	return err
}

func (p *ports) drop(pt *port) {
	delete(p.open, pt.Listen)
	if pt.listener != nil {
		pt.listener.Close()
	}
}

func (p *ports) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pt := range p.open {
		p.drop(pt)
	}
}

func (p *ports) accept(pt *port) {
	for {
		visitor, err := pt.listener.Accept()
		switch {
		case err == nil:
			go p.g.serveTCP(visitor, pt)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(50 * time.Millisecond) // out of descriptors, for now
		}
	}
}

func (g *Gateway) serveTCP(visitor net.Conn, pt *port) {
	defer visitor.Close()
	rec := g.cfg.Catalog.ByID(pt.owner)
	if rec == nil || rec.Release.Generation == "" || !g.crowd.enter(rec.ID, open) {
		return
	}
	defer g.crowd.leave(rec.ID, open)
	why := fmt.Sprintf("TCP connection to port %d", pt.Guest)
	conn, err := g.connect(g.stopping, app.Visit{App: rec.ID, Port: pt.Guest, Why: why, Fresh: true})
	if err != nil {
		g.warn("TCP connection failed", rec, err)
		return
	}
	defer conn.Release(false)
	g.tunnel(visitor, conn)
}
