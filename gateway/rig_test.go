package gateway

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/statetest"
	"torpor/internal/testenv"
	"torpor/state"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// loopbackWaker stands where the VMs would, with apps that are servers on loopback. It hands out
// kept connections without checking them, which is the worst that a race can do.
type loopbackWaker struct {
	mu     sync.Mutex
	apps   map[string]string // addresses, by ID
	idle   map[string][]*net.TCPConn
	last   app.Visit
	before func(context.Context, app.Visit) (*app.Wake, error)

	visits, open atomic.Int64
}

func (w *loopbackWaker) Connect(ctx context.Context, visit app.Visit) (app.Conn, error) {
	w.mu.Lock()
	w.last = visit
	addr, before := w.apps[visit.App], w.before
	w.mu.Unlock()
	w.visits.Add(1)
	conn := &loopbackConn{waker: w, addr: addr}
	if before != nil {
		var err error
		if conn.wake, err = before(ctx, visit); err != nil {
			return nil, err
		}
	}
	w.mu.Lock()
	if idle := w.idle[addr]; len(idle) > 0 && !visit.Fresh {
		conn.Conn, conn.reused, w.idle[addr] = idle[len(idle)-1], true, idle[:len(idle)-1]
	}
	w.mu.Unlock()
	if conn.Conn == nil {
		var err error
		if conn.Conn, err = net.Dial("tcp", addr); err != nil {
			return nil, err
		}
	}
	w.open.Add(1)
	return conn, nil
}

func (w *loopbackWaker) onConnect(before func(context.Context, app.Visit) (*app.Wake, error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.before = before
}

func (w *loopbackWaker) lastVisit() app.Visit {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last
}

type loopbackConn struct {
	net.Conn
	waker  *loopbackWaker
	addr   string
	wake   *app.Wake
	reused bool
	once   sync.Once
}

func (c *loopbackConn) NetConn() net.Conn { return c.Conn }
func (c *loopbackConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }
func (c *loopbackConn) Wake() *app.Wake   { return c.wake }
func (c *loopbackConn) Reused() bool      { return c.reused }
func (c *loopbackConn) Close() error      { c.Release(false); return nil }

func (c *loopbackConn) Release(keep bool) {
	c.once.Do(func() {
		defer c.waker.open.Add(-1)
		if !keep {
			c.Conn.Close()
			return
		}
		c.waker.mu.Lock()
		defer c.waker.mu.Unlock()
		c.waker.idle[c.addr] = append(c.waker.idle[c.addr], c.Conn.(*net.TCPConn))
	})
}

// rig is a serving gateway for the domain "test", on a real catalog.
type rig struct {
	*Gateway
	t             testing.TB
	catalog       *state.Catalog
	waker         *loopbackWaker
	plain, secure string // addresses
	transport     *http.Transport
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check.OK(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func freeAddr(t testing.TB) string {
	l := listen(t)
	defer l.Close()
	return l.Addr().String()
}

func newRig(t testing.TB, cfg Config) *rig {
	t.Helper()
	if cfg.Catalog == nil {
		cfg.Catalog = statetest.Catalog(t)
	}
	r := &rig{t: t, catalog: cfg.Catalog, waker: &loopbackWaker{apps: map[string]string{}, idle: map[string][]*net.TCPConn{}}}
	if cfg.Domain == "" {
		cfg.Domain = "test"
	}
	cfg.Waker, cfg.Log = r.waker, slog.New(slog.NewTextHandler(t.Output(), nil))
	var err error
	r.Gateway, err = New(cfg)
	check.OK(t, err)
	var plain, secure net.Listener = listen(t), nil
	r.plain = plain.Addr().String()
	if cfg.TLS != (TLSConfig{}) {
		secure = listen(t)
		r.secure = secure.Addr().String()
	}
	r.transport = &http.Transport{
		DisableCompression: true, ForceAttemptHTTP2: true, ExpectContinueTimeout: time.Minute,
		DialContext: func(_ context.Context, _, addr string) (net.Conn, error) {
			if strings.HasSuffix(addr, ":443") {
				return net.Dial("tcp", r.secure)
			}
			return net.Dial("tcp", r.plain)
		},
	}
	served := make(chan error, 1)
	go func() { served <- r.Serve(plain, secure) }()
	t.Cleanup(func() {
		r.transport.CloseIdleConnections()
		r.settle()
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = r.Shutdown(ctx) // cuts off what a test left half-open
		check.OK(t, <-served)
	})
	return r
}

// settle waits until nothing would keep an app awake. Every test ends with it.
func (r *rig) settle() {
	testenv.Eventually(r.t, "every connection to an app is released", func() bool {
		r.crowd.mu.Lock()
		defer r.crowd.mu.Unlock()
		return r.waker.open.Load() == 0 && len(r.crowd.apps) == 0
	})
}

func (r *rig) addAt(name, addr string, changes ...func(*app.Record)) *app.Record {
	r.t.Helper()
	rec := &app.Record{ID: app.NewID(), Name: name, Created: time.Now()}
	rec.Release.Generation = "0123"
	for _, change := range changes {
		change(rec)
	}
	r.waker.mu.Lock()
	r.waker.apps[rec.ID] = addr
	r.waker.mu.Unlock()
	check.OK(r.t, r.catalog.Create(r.t.Context(), rec))
	return rec
}

func (r *rig) add(name string, handler http.HandlerFunc, changes ...func(*app.Record)) *app.Record {
	server := httptest.NewServer(handler)
	r.t.Cleanup(server.Close)
	return r.addAt(name, server.Listener.Addr().String(), changes...)
}

// addRaw adds an app that writes its own bytes. Its connection is closed when serve returns.
func (r *rig) addRaw(name string, serve func(*net.TCPConn, *bufio.Reader), changes ...func(*app.Record)) *app.Record {
	l := listen(r.t)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				serve(conn.(*net.TCPConn), bufio.NewReader(conn))
			}()
		}
	}()
	return r.addAt(name, l.Addr().String(), changes...)
}

func (r *rig) update(rec *app.Record, change func(*app.Record)) *app.Record {
	r.t.Helper()
	rec, err := r.catalog.Update(r.t.Context(), rec.ID, func(rec *app.Record) error { change(rec); return nil })
	check.OK(r.t, err)
	return rec
}

type reply struct {
	*http.Response
	body string
}

// request takes headers as "Name: value".
func (r *rig) request(method, url string, body io.Reader, headers ...string) *http.Request {
	r.t.Helper()
	req, err := http.NewRequestWithContext(r.t.Context(), method, url, body)
	check.OK(r.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
	}
	return req
}

func (r *rig) try(req *http.Request) (reply, error) {
	resp, err := r.transport.RoundTrip(req)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp, string(body)}, err
}

func (r *rig) do(method, url string, body io.Reader, headers ...string) reply {
	r.t.Helper()
	got, err := r.try(r.request(method, url, body, headers...))
	check.OK(r.t, err)
	return got
}

func (r *rig) get(url string, headers ...string) reply {
	r.t.Helper()
	return r.do(http.MethodGet, url, nil, headers...)
}

func (r *rig) useH2C() {
	r.transport.Protocols = new(http.Protocols)
	r.transport.Protocols.SetUnencryptedHTTP2(true)
}

// eachProtocol runs a test with a visitor who speaks HTTP/1.1, and with one who speaks HTTP/2.
func eachProtocol(t *testing.T, cfg Config, test func(*testing.T, *rig)) {
	t.Run("http1", func(t *testing.T) { test(t, newRig(t, cfg)) })
	t.Run("http2", func(t *testing.T) {
		r := newRig(t, cfg)
		r.useH2C()
		test(t, r)
	})
}

// caller is a visitor who writes their own bytes.
type caller struct {
	*net.TCPConn
	t  testing.TB
	in *bufio.Reader
}

func call(t testing.TB, addr, text string) caller {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	check.OK(t, err)
	t.Cleanup(func() { conn.Close() })
	check.OK(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	c := caller{conn.(*net.TCPConn), t, bufio.NewReader(conn)}
	c.send(text)
	return c
}

func (c caller) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	check.OK(c.t, err)
}

func (c caller) reply() reply {
	c.t.Helper()
	resp, err := http.ReadResponse(c.in, nil)
	check.OK(c.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check.OK(c.t, err)
	return reply{resp, string(body)}
}

func (c caller) rest() string {
	c.t.Helper()
	text, err := io.ReadAll(c.in)
	check.OK(c.t, err)
	return string(text)
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

// mirror answers with the request's target, and its headers with "Saw-" before their names.
func mirror(w http.ResponseWriter, r *http.Request) {
	for name, values := range r.Header {
		w.Header()["Saw-"+name] = values
	}
	w.Header().Set("Saw-Host", r.Host)
	_, _ = io.WriteString(w, r.RequestURI)
}

const navigate = "Sec-Fetch-Mode: navigate"

func aWake() *app.Wake {
	return &app.Wake{From: "hibernated", Start: time.Now(), Stages: []app.Stage{{Name: "restore", MS: 4.25}, {Name: "resume", MS: 1}}}
}
