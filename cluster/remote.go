package cluster

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"torpor/app"
)

// A released link is kept if the owner frees it this soon, and within this many frames.
const (
	releasePatience = time.Second
	releaseFrames   = 16
)

// remoteConn is a connection to an app on another node.
type remoteConn struct {
	peer    *peer
	link    *link
	answer  answer
	unwatch func() bool

	reading sync.Mutex // guards the next three
	pending []byte
	read    uint64
	ended   error

	writing sync.Mutex

	mu       sync.RWMutex // guards released, after which the link may be another visit's
	released bool
}

func (c *remoteConn) Wake() *app.Wake      { return c.answer.Wake }
func (c *remoteConn) Reused() bool         { return c.answer.Reused }
func (c *remoteConn) LocalAddr() net.Addr  { return c.link.conn.LocalAddr() }
func (c *remoteConn) RemoteAddr() net.Addr { return c.link.conn.RemoteAddr() }

func (c *remoteConn) isReleased() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.released
}

func (c *remoteConn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.isReleased() {
		return 0, net.ErrClosed
	}
	for len(c.pending) == 0 {
		if c.ended != nil {
			return 0, c.ended
		}
		switch kind, payload, err := readFrame(c.link.in); {
		case errors.Is(err, syscall.ECONNRESET): // of the link: it must not pass for the app's, which allows a retry
			c.ended = io.ErrUnexpectedEOF
		case err != nil:
			return 0, err
		case kind == frameData:
			c.pending = payload
		case kind == frameEnd:
			c.ended = io.EOF
		case kind == frameReset:
			c.ended = syscall.ECONNRESET
		case kind == frameBroken:
			c.ended = errors.New(string(payload))
		default:
			c.ended = errProtocol
		}
	}
	n := copy(p, c.pending)
	c.pending, c.read = c.pending[n:], c.read+uint64(n)
	return n, nil
}

func (c *remoteConn) Write(p []byte) (n int, err error) {
	for piece := range slices.Chunk(p, maxPayload) {
		if err := c.send(frameData, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (c *remoteConn) CloseWrite() error { return c.send(frameEnd, nil) }

func (c *remoteConn) send(kind frameKind, payload []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.isReleased() {
		return net.ErrClosed
	}
	return c.link.send(kind, payload)
}

func (c *remoteConn) SetDeadline(t time.Time) error {
	return c.setDeadline(c.link.conn.SetDeadline, t)
}

func (c *remoteConn) SetReadDeadline(t time.Time) error {
	return c.setDeadline(c.link.conn.SetReadDeadline, t)
}

func (c *remoteConn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline(c.link.conn.SetWriteDeadline, t)
}

func (c *remoteConn) setDeadline(set func(time.Time) error, t time.Time) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.released {
		return net.ErrClosed
	}
	return set(t)
}

func (c *remoteConn) Close() error {
	c.Release(false)
	return nil
}

func (c *remoteConn) Release(keep bool) {
	c.mu.Lock()
	again := c.released
	c.released = true
	c.mu.Unlock()
	if again {
		return
	}
	c.unwatch()
	if !unused(&c.reading) || !unused(&c.writing) {
		c.link.close() // which ends that call
		return
	}
	var count []byte
	if keep {
		count = binary.BigEndian.AppendUint64(nil, c.read)
	}
	go func() {
		if free(c.link, count) {
			c.peer.put(c.link)
		} else {
			c.link.close()
		}
	}()
}

func unused(mu *sync.Mutex) bool {
	if !mu.TryLock() {
		return false
	}
	defer mu.Unlock()
	return true
}

// free ends the visit on a link, and reports whether the link can carry another.
func free(l *link, count []byte) bool {
	if l.conn.SetDeadline(time.Now().Add(releasePatience)) != nil || l.send(frameRelease, count) != nil {
		return false
	}
	for range releaseFrames {
		if kind, _, err := readFrame(l.in); err != nil || kind == frameReleased {
			return err == nil
		}
	}
	return false
}
