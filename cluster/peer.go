package cluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"torpor/app"
	"torpor/state"
)

const maxIdleLinks = 128

// errUnreached marks a failure before the other node had any of a request.
var errUnreached = errors.New("unreached")

// peer is the way to another node, for as long as that holds its lease.
type peer struct {
	name, address string
	tls           *tls.Config
	silence       time.Duration // after which it is taken to be out of reach
	ctx           context.Context
	end           context.CancelFunc

	mu   sync.Mutex // guards idle
	idle []*link
}

func newPeer(ctx context.Context, node state.Node, config *tls.Config, silence time.Duration) *peer {
	p := &peer{name: node.Name, address: node.Address, tls: config.Clone(), silence: silence}
	p.tls.ServerName = serverName(node.Name)
	p.ctx, p.end = context.WithCancel(ctx)
	context.AfterFunc(p.ctx, p.dropIdle)
	return p
}

func (p *peer) unreached(err error) error {
	return app.Mark(errUnreached, app.Mark(app.ErrAway, fmt.Errorf("the node %s does not answer at %s: %w", p.name, p.address, err)))
}

// within returns a context that also ends with the peer.
func (p *peer) within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(p.ctx, cancel)
	return ctx, func() { stop(); cancel() }
}

func (p *peer) dial(ctx context.Context, protocol string) (*tls.Conn, error) {
	ctx, cancel := p.within(ctx)
	defer cancel()
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: p.silence}, Config: p.tls.Clone()}
	dialer.Config.NextProtos = []string{protocol}
	conn, err := dialer.DialContext(ctx, "tcp", p.address)
	if _, stranger := errors.AsType[*tls.CertificateVerificationError](err); stranger {
		err = errors.New("what answers there is another node, or has another TORPOR_SECRET_KEY")
	}
	if err != nil {
		return nil, p.unreached(err)
	}
	return conn.(*tls.Conn), nil
}

// connect asks the node for a connection to one of its apps.
func (p *peer) connect(ctx context.Context, want ask) (app.Conn, error) {
	l := p.take()
	if l == nil {
		conn, err := p.dial(ctx, visitProtocol)
		if err != nil {
			return nil, err
		}
		l = newLink(conn)
	}
	c := &remoteConn{peer: p, link: l, unwatch: context.AfterFunc(p.ctx, l.close)}
	keep := context.AfterFunc(ctx, l.close)
	err := p.exchange(l, want, &c.answer)
	if !keep() || err != nil {
		c.unwatch()
		l.close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		p.dropIdle() // they are likely to be dead too
		return nil, p.unreached(err)
	}
	if err := c.answer.err(); err != nil {
		c.unwatch()
		p.put(l)
		return nil, err
	}
	return c, nil
}

func (p *peer) exchange(l *link, want ask, reply *answer) error {
	if err := sendJSON(l, frameAsk, want); err != nil {
		return err
	}
	for {
		if err := l.conn.SetReadDeadline(time.Now().Add(p.silence)); err != nil {
			return err
		}
		if kind, payload, err := readFrame(l.in); err != nil {
			return err
		} else if kind == frameAnswer {
			return errors.Join(json.Unmarshal(payload, reply), l.conn.SetReadDeadline(time.Time{}))
		}
	}
}

func (p *peer) take() (l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		l, p.idle = p.idle[last], p.idle[:last]
	}
	return l
}

func (p *peer) put(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) < maxIdleLinks && p.ctx.Err() == nil && l.conn.SetDeadline(time.Time{}) == nil {
		p.idle = append(p.idle, l)
	} else {
		l.close()
	}
}

func (p *peer) dropIdle() {
	for l := p.take(); l != nil; l = p.take() {
		l.close()
	}
}
