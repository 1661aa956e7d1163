package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"torpor/app"
)

const (
	maxRequestHeader  = 64 << 10
	maxResponseHeader = 256 << 10 // informational responses included
	idleTimeout       = 2 * time.Minute
)

// Limits bound what visitors can make the gateway hold. A zero field takes its default.
type Limits struct {
	// Held is how many requests may wait for one app to wake: 2,000.
	Held int
	// Open is how many requests and connections one app may have at once, held ones included: 10,000.
	Open int
	// Header is the time to finish a TLS handshake or a request's headers: 10 s.
	Header time.Duration
	// Stall is how long a visitor may send none of a body, or take none of a response: 1 min.
	Stall time.Duration
	// Patience is how long a browser's navigation is held before the waiting page is shown: 3 s.
	Patience time.Duration
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Held:     cmp.Or(l.Held, 2000),
		Open:     cmp.Or(l.Open, max(10000, l.Held)),
		Header:   cmp.Or(l.Header, 10*time.Second),
		Stall:    cmp.Or(l.Stall, time.Minute),
		Patience: cmp.Or(l.Patience, 3*time.Second),
	}
}

var errCrowded = errors.New("too many requests are open for this app")

type place int

const (
	held place = iota
	open
)

type headcount [2]int // by place

// crowd counts each app's requests, so that a flood is turned away at that app's door and
// uses up nothing that other apps need.
type crowd struct {
	limits Limits
	mu     sync.Mutex
	apps   map[string]headcount // an app without requests has no entry
}

func (c *crowd) enter(id string, p place) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.apps[id]
	if n[p] >= (headcount{held: c.limits.Held, open: c.limits.Open})[p] {
		return false
	}
	n[p]++
	c.apps[id] = n
	return true
}

func (c *crowd) leave(id string, p place) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.apps[id]
	if n[p]--; n == (headcount{}) {
		delete(c.apps, id)
	} else {
		c.apps[id] = n
	}
}

// connect is the one place where the gateway wakes an app.
func (g *Gateway) connect(ctx context.Context, visit app.Visit) (app.Conn, error) {
	if !g.crowd.enter(visit.App, held) {
		return nil, errCrowded
	}
	defer g.crowd.leave(visit.App, held)
	return g.cfg.Waker.Connect(ctx, visit)
}

// boundBody limits the wait for a body that no handler wants, which net/http reads in order to
// keep the connection. An upload sets deadlines of its own.
func (g *Gateway) boundBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 && r.ProtoMajor == 1 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(g.cfg.Limits.Stall))
	}
}

// unboundOnceRead lifts that limit for the API, which reads a body only after it has checked the
// token. An exec's input may be silent for hours.
func unboundOnceRead(w http.ResponseWriter, r *http.Request) *http.Request {
	r = r.WithContext(r.Context())
	r.Body = watchedBody{r.Body, sync.OnceFunc(func() { _ = http.NewResponseController(w).SetReadDeadline(time.Time{}) })}
	return r
}

type watchedBody struct {
	io.ReadCloser
	beforeRead func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.beforeRead()
	return b.ReadCloser.Read(p)
}

// warnings keeps a flood of failing requests from filling the log.
var warnings = rate.NewLimiter(1, 20)

func (g *Gateway) warn(what string, rec *app.Record, err error) {
	if warnings.Allow() {
		g.cfg.Log.Warn(what, "app", rec.Name, "error", err)
	}
}
