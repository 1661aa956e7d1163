package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

func (g *Gateway) newServer(handler http.Handler) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler:           handler,
		Protocols:         &protocols,
		MaxHeaderBytes:    maxRequestHeader,
		ReadHeaderTimeout: g.cfg.Limits.Header,
		IdleTimeout:       idleTimeout,
		// What it reports is the internet's noise, such as failed handshakes.
		ErrorLog: slog.NewLogLogger(g.cfg.Log.Handler(), slog.LevelDebug),
	}
}

// Serve answers HTTP on plain, HTTPS on secure and the apps' TCP ports, until Shutdown, when it
// returns nil. Either listener may be nil. With both, plain redirects to secure.
func (g *Gateway) Serve(plain, secure net.Listener) error {
	if secure != nil && g.certs == nil {
		return errors.New("HTTPS needs certificates: give --acme-email, or --tls-cert and --tls-key")
	}
	for _, l := range []net.Listener{plain, secure} {
		if err := dropStalledReaders(l, g.cfg.Limits.Stall); err != nil {
			return err
		}
	}
	g.ports.follow()
	ended := make(chan error, 3)
	if secure != nil {
		g.securePort.Store(int32(portOf(secure)))
		if err := g.certs.start(portOf(plain), portOf(secure)); err != nil {
			return err
		}
		g.accept(tls.NewListener(secure, g.certs.config), ended)
	}
	if plain != nil {
		g.accept(plain, ended)
	}
	go func() { ended <- g.guests.Serve(g.guestConns) }()
	if err := <-ended; g.stopping.Err() == nil {
		return err
	}
	return nil
}

// accept serves visitors on l until Shutdown begins.
func (g *Gateway) accept(l net.Listener, ended chan<- error) {
	context.AfterFunc(g.stopping, func() { l.Close() })
	g.accepted.Add(1)
	go func() {
		defer g.accepted.Add(-1)
		ended <- g.visitors.Serve(l)
	}()
}

func (g *Gateway) countConn(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		g.accepted.Add(1)
	case http.StateClosed, http.StateHijacked:
		g.accepted.Add(-1)
	}
}

// lastCall is how long a connection that was accepted just before Shutdown has to send its request.
const lastCall = time.Second

// awaitLastCalls comes before http.Server.Shutdown, which drops any request that it has yet to read.
func (g *Gateway) awaitLastCalls(ctx context.Context) {
	g.visitors.SetKeepAlivesEnabled(false)
	for start := time.Now(); g.accepted.Load() > 0 && ctx.Err() == nil && time.Since(start) < lastCall; {
		time.Sleep(time.Millisecond)
	}
}

func portOf(l net.Listener) int {
	if l != nil {
		if addr, ok := l.Addr().(*net.TCPAddr); ok {
			return addr.Port
		}
	}
	return 0
}

// Shutdown stops listening, ends tunnels and event streams, and waits for the other requests.
// Those still open when ctx ends are cut off.
func (g *Gateway) Shutdown(ctx context.Context) error {
	g.stop()
	g.ports.close()
	g.awaitLastCalls(ctx)
	// Guests go last: a visitor's request may need one app to call another.
	err := errors.Join(g.visitors.Shutdown(ctx), g.guests.Shutdown(ctx))
	if err != nil {
		g.visitors.Close()
		g.guests.Close()
	}
	g.guestConns.Close()
	g.authority.CloseIdleConnections()
	return err
}

// ServeInternal takes over a connection that a guest made to the given port in order to call an app.
func (g *Gateway) ServeInternal(conn net.Conn, port int) {
	if secure := int(g.securePort.Load()); secure != 0 && (port == secure || port == 443) {
		conn = tls.Server(conn, g.certs.config)
	}
	select {
	case g.guestConns.conns <- conn:
	case <-g.guestConns.closed:
		conn.Close()
	}
}

// handoff is a listener whose connections were accepted elsewhere.
type handoff struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newHandoff() *handoff {
	return &handoff{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}

func (h *handoff) Addr() net.Addr { return &net.TCPAddr{} }
