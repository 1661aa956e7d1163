package gateway

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"torpor/app"
)

const (
	// continueWait is how long an app has to answer Expect before it is taken not to know it.
	continueWait = time.Second
	// lingerTime is how long an upload may go on after the whole response.
	lingerTime = 5 * time.Second
)

var errBadUpload = errors.New("the request's body stalled or was malformed")

// upload sends a request's body while the response is awaited, since an app may answer before it
// has read everything. All methods do nothing on nil, which stands for a request with no body.
type upload struct {
	v       *visit
	conn    app.Conn
	clock   *clock
	visitor *http.ResponseController

	wanted   chan struct{} // the app has sent 100 Continue
	stopped  chan struct{}
	done     chan struct{}
	began    atomic.Bool // the visitor has been asked for the body
	received atomic.Bool // the visitor has sent all of it
	complete bool        // the app has been sent all of it; read after done

	mu sync.Mutex // orders a new read deadline against stop's
}

func expectsContinue(r *http.Request) bool {
	return strings.EqualFold(first(r.Header, "Expect"), "100-continue")
}

func (v *visit) startUpload(conn app.Conn, clock *clock) *upload {
	u := &upload{
		v: v, conn: conn, clock: clock, visitor: http.NewResponseController(v.w),
		wanted: make(chan struct{}, 1), stopped: make(chan struct{}), done: make(chan struct{}),
	}
	_ = u.visitor.EnableFullDuplex() // both of net/http's servers support it
	go u.run(expectsContinue(v.r))
	return u
}

func (u *upload) run(waitForApp bool) {
	defer close(u.done)
	if waitForApp {
		select {
		case <-u.wanted:
		case <-time.After(continueWait):
		case <-u.stopped:
			return
		}
	}
	u.began.Store(true)
	if u.complete = u.send() == nil; !u.complete {
		// The app has stopped reading, and may have said why. Many clients look only once they have sent everything.
		_, _ = io.Copy(io.Discard, u)
	}
}

func (u *upload) send() error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	if u.v.r.ContentLength > 0 {
		_, err := io.CopyBuffer(struct{ io.Writer }{u.conn}, u, buf[:]) // the struct hides ReadFrom, which would ignore buf
		return err
	}
	out := bufio.NewWriter(u.conn) // keeps its first error for Flush
	chunks := httputil.NewChunkedWriter(out)
	for {
		n, err := u.Read(buf[:])
		_, _ = chunks.Write(buf[:n])
		if errors.Is(err, io.EOF) {
			break
		}
		if err := errors.Join(err, out.Flush()); err != nil {
			return err
		}
	}
	chunks.Close()
	// Some servers merge trailers into headers.
	dropHeaders(u.v.r.Trailer, func(name string) bool { return claimsOrigin(name) || claimsIdentity(name) })
	_ = u.v.r.Trailer.Write(out)
	_, _ = out.WriteString("\r\n")
	return out.Flush()
}

// Read takes the next piece from the visitor, who must not stall.
func (u *upload) Read(p []byte) (int, error) {
	if u.received.Load() {
		return 0, io.EOF
	}
	if !u.setDeadline(time.Now().Add(u.v.g.cfg.Limits.Stall)) {
		return 0, io.ErrClosedPipe
	}
	n, err := u.v.r.Body.Read(p)
	u.clock.restart()
	if err != nil && err != io.EOF {
		u.clock.abort(fmt.Errorf("%w: %w", errBadUpload, err))
		return n, err
	}
	u.received.Store(err == io.EOF)
	u.setDeadline(time.Time{})
	return n, err
}

func (u *upload) setDeadline(t time.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	select {
	case <-u.stopped:
		return false
	default:
		_ = u.visitor.SetReadDeadline(t)
		return true
	}
}

func (u *upload) proceed() {
	if u != nil && len(u.wanted) == 0 {
		u.wanted <- struct{}{}
	}
}

// endConnectionIfUnread is called before the response's header. What is left of a body must
// never be read as the visitor's next request.
func (u *upload) endConnectionIfUnread() {
	if u != nil && !u.received.Load() && u.v.r.ProtoMajor == 1 {
		u.v.w.Header().Set("Connection", "close")
	}
}

// linger lets an upload finish after an early response, because closing a socket with data unread
// resets it, and the response would be lost. A response without a length cannot wait: it ends only
// when the handler returns.
func (u *upload) linger(resp *http.Response) {
	if u == nil || !u.began.Load() {
		return
	}
	if resp.StatusCode >= http.StatusMultipleChoices && !u.received.Load() {
		_ = u.conn.CloseWrite()
	}
	select {
	case <-u.done:
		return
	default:
	}
	if u.received.Load() || resp.ContentLength >= 0 && u.v.r.ProtoMajor == 1 {
		_ = u.visitor.Flush()
		select {
		case <-u.done:
		case <-time.After(lingerTime):
		}
	}
}

// stop ends the upload, and says whether it left the app's connection between two exchanges.
func (u *upload) stop() bool {
	if u == nil {
		return true
	}
	select {
	case <-u.done:
		return u.complete
	default:
	}
	u.mu.Lock()
	close(u.stopped)
	if !u.received.Load() {
		_ = u.visitor.SetReadDeadline(longAgo)
	}
	u.mu.Unlock()
	_ = u.conn.SetDeadline(longAgo)
	<-u.done
	if !u.received.Load() {
		// net/http now reads on a little, and then closes gently.
		_ = u.visitor.SetReadDeadline(time.Now().Add(time.Second))
	}
	return false
}
