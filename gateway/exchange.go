package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"time"
)

var (
	errUnsent  = errors.New("the app closed a kept connection before the request reached it")
	errTimeout = errors.New("the app sent no response within its request_timeout")
	longAgo    = time.Unix(1, 0)
)

// proxyHTTP1 passes the request on once. An app may close a kept connection at any instant, and
// then only a request without effects or a body can be saved, so the others never take one.
func (v *visit) proxyHTTP1() error {
	method := v.r.Method
	harmless := v.r.ContentLength == 0 && (method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions)
	err := v.exchange(!harmless)
	if errors.Is(err, errUnsent) {
		err = v.exchange(true)
	}
	return err
}

// exchange sends the request and relays the response, on the caller's goroutine unless there is
// a body to upload. An error means that the visitor has been sent nothing final.
func (v *visit) exchange(fresh bool) error {
	conn, err := v.connect(fresh)
	if err != nil {
		return err
	}
	ctx, clock := v.r.Context(), (*clock)(nil)
	if v.r.ContentLength != 0 || v.rec.Release.Config.RequestTimeout != 0 {
		ctx, clock = v.startClock()
		defer clock.abort(nil)
	}
	unwatch := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(longAgo) })
	wire := newWire(conn)
	var up *upload
	reusable := false
	defer func() {
		reusable = unwatch() && reusable && wire.in.Buffered() == 0
		conn.Release(up.stop() && reusable)
		wire.free()
	}()

	if err = wire.writeHead(v); err == nil && v.r.ContentLength != 0 {
		up = v.startUpload(conn, clock)
	}
	var resp *http.Response
	if err == nil {
		resp, err = v.awaitResponse(wire.in, up) //nolint:bodyclose // closing would drain it; releasing the connection ends it
	}
	if err != nil {
		if ctx.Err() == nil && conn.Reused() && !fresh && !wire.heard && closedUnread(conn, err) {
			return errUnsent
		}
		up.endConnectionIfUnread()
		return causeOr(ctx, fmt.Errorf("no response from the app: %w", err))
	}
	clock.stop()
	wire.allowance = unlimited

	if resp.StatusCode == http.StatusSwitchingProtocols {
		unwatch()
		return v.switchProtocols(resp, wire)
	}
	up.endConnectionIfUnread()
	v.relay(resp, wire)
	up.linger(resp)
	reusable = !resp.Close
	return nil
}

// awaitResponse returns the final response, and passes on the informational ones before it.
func (v *visit) awaitResponse(in *bufio.Reader, up *upload) (*http.Response, error) {
	for {
		if _, err := in.Peek(1); err != nil {
			return nil, err
		}
		resp, err := http.ReadResponse(in, v.r)
		switch {
		case err != nil:
			return nil, err
		case resp.StatusCode < http.StatusContinue:
			return nil, fmt.Errorf("%d is not a status", resp.StatusCode)
		case resp.StatusCode >= http.StatusOK, resp.StatusCode == http.StatusSwitchingProtocols:
			return resp, nil
		case resp.StatusCode == http.StatusContinue:
			up.proceed()
		case v.r.ProtoAtLeast(1, 1) && !expectsContinue(v.r): // the upload may be writing its own 100
			v.inform(resp)
		}
	}
}

func (v *visit) inform(resp *http.Response) {
	h := v.w.Header()
	own := maps.Clone(h)
	v.takeHeaders(resp.Header)
	v.w.WriteHeader(resp.StatusCode)
	clear(h)
	maps.Copy(h, own)
}

// clock ends an exchange whose app is too slow to respond, or whose upload fails.
type clock struct {
	abort    context.CancelCauseFunc
	limit    time.Duration
	timer    *time.Timer // nil without a limit
	answered atomic.Bool
}

func (v *visit) startClock() (context.Context, *clock) {
	ctx, abort := context.WithCancelCause(v.r.Context())
	c := &clock{abort: abort, limit: time.Duration(v.rec.Release.Config.RequestTimeout)}
	if c.limit > 0 {
		c.timer = time.AfterFunc(c.limit, func() {
			if !c.answered.Load() {
				abort(errTimeout)
			}
		})
		context.AfterFunc(ctx, c.stop)
	}
	return ctx, c
}

// restart is called as an upload goes on: the app cannot be blamed for the time that it takes.
func (c *clock) restart() {
	if c.timer != nil && !c.answered.Load() {
		c.timer.Reset(c.limit)
	}
}

func (c *clock) stop() {
	if c != nil && c.timer != nil {
		c.answered.Store(true)
		c.timer.Stop()
	}
}
