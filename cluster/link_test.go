package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/state"
)

// guestConn is the manager's kind of connection, to a listener of the test.
type guestConn struct {
	*net.TCPConn
	released chan<- bool
	done     atomic.Bool
}

func (c *guestConn) Wake() *app.Wake   { return &app.Wake{From: "paused"} }
func (c *guestConn) Reused() bool      { return true }
func (c *guestConn) NetConn() net.Conn { return c.TCPConn }
func (c *guestConn) Close() error      { c.Release(false); return nil }

func (c *guestConn) Release(keep bool) {
	if !c.done.Swap(true) {
		c.TCPConn.Close()
		c.released <- keep
	}
}

// linkRig is an owner's peer listener before an app, and another node's way to it.
type linkRig struct {
	t          testing.TB
	peer       *peer
	term       term
	handshakes atomic.Int64
	released   chan bool
}

func listen(t testing.TB, serve func(net.Conn)) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check.OK(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() { serve(conn); conn.Close() }()
		}
	}()
	return l.Addr().String()
}

func newLinkRig(t testing.TB, guest func(net.Conn)) *linkRig {
	r := &linkRig{t: t, released: make(chan bool, 1000)}
	r.term.deadline.Store(int64(bootTime() + time.Hour))
	guestAddress := listen(t, guest)
	admit := func(ctx context.Context, want ask) (app.Conn, error) {
		switch want.Visit.App {
		case "moved":
			return nil, app.Mark(app.ErrMoved, errors.New("it is elsewhere"))
		case "waking":
			<-ctx.Done()
			r.released <- false
			return nil, ctx.Err()
		}
		conn, err := net.Dial("tcp", guestAddress)
		if err != nil {
			return nil, err
		}
		return &leasedConn{Conn: &guestConn{TCPConn: conn.(*net.TCPConn), released: r.released}, term: &r.term}, nil
	}
	owner := mustTLS(t, app.Key{1}, "owner")
	address := listen(t, func(conn net.Conn) {
		if secure := tls.Server(conn, owner); secure.Handshake() == nil {
			r.handshakes.Add(1)
			serveLink(t.Context(), newLink(secure), 20*time.Millisecond, admit, new(atomic.Int64))
		}
	})
	r.peer = newPeer(t.Context(), state.Node{Name: "owner", Address: address}, mustTLS(t, app.Key{1}, "other"), time.Minute)
	return r
}

func mustTLS(t testing.TB, key app.Key, node string) *tls.Config {
	config, err := peerTLS(key, node)
	check.OK(t, err)
	return config
}

func (r *linkRig) connect() app.Conn {
	conn, err := r.peer.connect(r.t.Context(), ask{})
	check.OK(r.t, err)
	return conn
}

// awaitIdle waits until a released link is free, or must have been closed.
func (r *linkRig) awaitIdle() {
	released := time.Now()
	testenv.Eventually(r.t, "the link is free", func() bool {
		r.peer.mu.Lock()
		defer r.peer.mu.Unlock()
		return len(r.peer.idle) > 0 || time.Since(released) > 2*releasePatience
	})
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, struct{ io.Reader }{conn}) }

func TestVisitsShareALinkAndNoneSeesAnothersBytes(t *testing.T) {
	r, source := newLinkRig(t, echo), rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for i := range 60 {
		conn, sent := r.connect(), make([]byte, 2+random.IntN(3*maxPayload))
		_, _ = source.Read(sent)
		_, err := conn.Write(sent)
		check.OK(t, err)
		whole, keep := i%3 != 0, i%4 != 0
		got := make([]byte, len(sent))
		if !whole {
			got = got[:1]
		}
		_, err = io.ReadFull(conn, got)
		check.OK(t, err)
		conn.Release(keep)
		if kept := <-r.released; !bytes.HasPrefix(sent, got) || kept != (keep && whole) || conn.Wake().From != "paused" {
			t.Fatalf("visit %d: right bytes: %t; the app's connection was kept: %t", i, bytes.HasPrefix(sent, got), kept)
		}
		r.awaitIdle()
	}
	if _, err := r.peer.connect(t.Context(), ask{Visit: app.Visit{App: "moved"}}); !errors.Is(err, app.ErrMoved) || err.Error() != "it is elsewhere" {
		t.Errorf("a refusal came as %v", err)
	}
	if n := r.handshakes.Load(); n > 3 { // a stalled machine may miss releasePatience
		t.Errorf("%d handshakes", n)
	}
}

func TestAReadGoesOnAfterADeadlineAndEndsWithTheApp(t *testing.T) {
	conn := newLinkRig(t, echo).connect()
	check.OK(t, conn.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	_, err := io.WriteString(conn, "half")
	check.OK(t, errors.Join(err, conn.CloseWrite(), conn.SetDeadline(time.Time{})))
	if got, err := io.ReadAll(conn); string(got) != "half" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestOnlyTheAppsOwnResetAllowsARetry(t *testing.T) {
	r := newLinkRig(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1)) // and the rest is unread at the close
	})
	conn := r.connect()
	_, err := io.WriteString(conn, "request")
	check.OK(t, err)
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a reset came as %v", err)
	}
	conn = r.connect()
	r.peer.end()
	if _, err := io.ReadAll(conn); err == nil || errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the node's death came as %v", err)
	}
}

func TestNoBytePassesAfterTheTerm(t *testing.T) {
	asked, answer := make(chan struct{}), make(chan struct{})
	r := newLinkRig(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		close(asked)
		<-answer
		_, _ = io.WriteString(conn, "late")
	})
	conn := r.connect()
	_, err := io.WriteString(conn, "?")
	check.OK(t, err)
	<-asked
	r.term.deadline.Store(int64(bootTime()))
	close(answer)
	if got, err := io.ReadAll(conn); len(got) > 0 || err == nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := (&leasedConn{term: &r.term}).Write([]byte("?")); !errors.Is(err, errLapsed) {
		t.Errorf("a write gave %v", err)
	}
}

func TestAVisitorWhoLeavesLetsTheAppGo(t *testing.T) {
	r := newLinkRig(t, func(net.Conn) { <-t.Context().Done() })
	r.connect().Release(true) // so that the time is not spent on a handshake
	<-r.released
	r.awaitIdle()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if _, err := r.peer.connect(ctx, ask{Visit: app.Visit{App: "waking"}}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	<-r.released

	conn := r.connect()
	check.OK(t, conn.SetDeadline(time.Now().Add(500*time.Millisecond)))
	for err := error(nil); err == nil; {
		_, err = conn.Write(make([]byte, 1<<20)) // the app reads none of it
	}
	conn.Close()
	if <-r.released {
		t.Error("a connection with half a request in it was kept")
	}
}

func TestOnlyNodesWithTheKeyAreHeard(t *testing.T) {
	r := newLinkRig(t, echo)
	trusting := mustTLS(t, app.Key{2}, "other")
	trusting.RootCAs = r.peer.tls.RootCAs
	for what, p := range map[string]*peer{
		"another key":           newPeer(t.Context(), state.Node{Name: "owner", Address: r.peer.address}, mustTLS(t, app.Key{2}, "other"), time.Minute),
		"another certificate":   newPeer(t.Context(), state.Node{Name: "owner", Address: r.peer.address}, trusting, time.Minute),
		"another node expected": newPeer(t.Context(), state.Node{Name: "third", Address: r.peer.address}, r.peer.tls, time.Minute),
	} {
		if _, err := p.connect(t.Context(), ask{}); !errors.Is(err, errUnreached) || r.handshakes.Load() > 0 {
			t.Errorf("with %s: got %v", what, err)
		}
	}
}

func FuzzFramesAccountForEveryByte(f *testing.F) {
	f.Add([]byte{byte(frameData), 0, 2, 'h', 'i', byte(frameEnd), 0, 0})
	f.Add([]byte{byte(frameData), 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		for in := newFrameReader(bytes.NewReader(data)); ; {
			kind, payload, err := readFrame(in)
			if err != nil {
				return
			}
			if byte(kind) != data[0] || len(payload) > maxPayload || !bytes.HasPrefix(data[headerSize:], payload) {
				t.Fatalf("%x was read as %d, %x", data, kind, payload)
			}
			data = data[headerSize+len(payload):]
		}
	})
}
