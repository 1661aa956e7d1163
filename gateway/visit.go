package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"torpor/app"
	"torpor/gateway/telemetry"
)

// visit is one request on its way to an app and back.
type visit struct {
	g       *Gateway
	w       http.ResponseWriter
	r       *http.Request
	rec     *app.Record // nil if no app has the host
	from    origin
	target  string // the path and query, byte for byte
	upgrade string // the protocol that the visitor asks to switch to

	status int
	sent   int64 // bytes of the response's body
	wake   *app.Wake
}

// statusGone is logged when the visitor left before there was an answer.
const statusGone = 499

var errStillWaking = errors.New("still waking")

func (g *Gateway) newVisit(w http.ResponseWriter, r *http.Request, rec *app.Record, trusted []netip.Prefix) *visit {
	return &visit{g: g, w: w, r: r, rec: rec, from: originOf(r, trusted), target: requestTarget(r)}
}

// serve is the whole way of a request. Only the last step wakes the app.
func (v *visit) serve() {
	defer v.report(time.Now(), v.g.cfg.Telemetry.Begin(v.r))
	if v.rec == nil {
		v.show(pageUnknown)
		return
	}
	if !v.wellFormed() {
		v.show(pageBadRequest)
		return
	}
	if v.rec.Preview != nil {
		v.w.Header().Set("X-Robots-Tag", "noindex")
	}
	v.upgrade = upgradeOf(v.r)
	dropHopHeaders(v.r.Header)
	v.from.declare(v.r)
	if v.answerByRule() || !v.admit() {
		return
	}
	if err := v.proxy(); err != nil {
		v.fail(err)
	}
}

func (v *visit) proxy() error {
	if !v.g.crowd.enter(v.rec.ID, open) {
		return errCrowded
	}
	defer v.g.crowd.leave(v.rec.ID, open)
	if isGRPC(v.r) {
		return v.proxyGRPC()
	}
	return v.proxyHTTP1()
}

// connect waits for the app. A person at a browser waits only so long before seeing a page.
func (v *visit) connect(fresh bool) (app.Conn, error) {
	ctx := v.r.Context()
	if isNavigation(v.r) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, v.g.cfg.Limits.Patience, errStillWaking)
		defer cancel()
	}
	conn, err := v.g.connect(ctx, app.Visit{App: v.rec.ID, Why: v.why(), Fresh: fresh})
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	if wake := conn.Wake(); wake != nil {
		v.wake = wake
	}
	return conn, nil
}

// causeOr prefers the reason that ctx ended to the error that its ending produced.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// why is what status shows. A query may hold secrets, so it is left out.
func (v *visit) why() string {
	kind := v.r.Method
	switch {
	case strings.EqualFold(v.upgrade, "websocket"):
		kind = "WebSocket"
	case isGRPC(v.r):
		kind = "gRPC"
	case strings.Contains(first(v.r.Header, "Accept"), eventStream):
		kind = "event stream"
	}
	return clip(kind, 16) + " " + v.path()
}

// path is printable and short, for people and logs.
func (v *visit) path() string { return clip(v.r.URL.EscapedPath(), 200) }

func clip(s string, n int) string {
	if len(s) > n {
		return s[:n] + "..."
	}
	return s
}

// wellFormed refuses what HTTP/2 can carry but an HTTP/1.1 request line cannot.
func (v *visit) wellFormed() bool {
	return v.r.Method != http.MethodConnect && httpguts.ValidHeaderFieldName(v.r.Method) &&
		httpguts.ValidHostHeader(v.r.Host) && !strings.Contains(v.target, " ")
}

// fail tells the visitor what kind of thing went wrong. The cause is for the operator.
func (v *visit) fail(err error) {
	switch {
	case errors.Is(err, errBadUpload):
		v.show(pageBadRequest)
	case v.r.Context().Err() != nil:
		v.status = statusGone
		panic(http.ErrAbortHandler)
	case errors.Is(err, errStillWaking):
		v.show(pageWaking)
	case errors.Is(err, app.ErrNotFound):
		v.show(pageUnknown)
	case errors.Is(err, errCrowded), errors.Is(err, app.ErrNoRoom), errors.Is(err, app.ErrStopping), errors.Is(err, app.ErrMoved),
		errors.Is(err, app.ErrAway):
		v.show(pageBusy)
	case errors.Is(err, errTimeout):
		v.show(pageTimeout)
	default:
		v.g.warn("request failed", v.rec, err)
		v.show(pageFailed)
	}
}

func (v *visit) writeHeader(status int) {
	v.status = status
	v.w.WriteHeader(status)
}

func (v *visit) report(start time.Time, span telemetry.Span) {
	cfg := &v.g.cfg
	if cfg.Telemetry == nil && cfg.AccessLog == nil {
		return
	}
	done := telemetry.Request{
		Start: start, Duration: time.Since(start), Method: v.r.Method, Host: clip(v.r.Host, 260), Path: v.path(),
		Proto: v.r.Proto, Client: v.from.client, Status: v.status, Bytes: v.sent, Wake: v.wake, Span: span,
	}
	if v.rec != nil {
		done.App = v.rec.Name
	}
	cfg.Telemetry.End(&done)
	if cfg.AccessLog != nil {
		done.Log(cfg.AccessLog)
	}
}
