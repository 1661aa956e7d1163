package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"
	"unicode"

	"torpor/runtime/guest/wire"
)

// The types that cross the wire are described there.
type (
	Layout     = wire.Layout
	Root       = wire.Root
	Volume     = wire.Volume
	Process    = wire.Process
	WindowSize = wire.WindowSize
	Activity   = wire.Activity
)

// Client talks to one VM's init. Its methods may be called at the same time. Each makes a
// connection of its own, so nothing depends on one having survived a sleep: see StandBy.
type Client struct {
	dial func(ctx context.Context, port int) (net.Conn, error)

	relayed sync.Map // the ports, as keys, that were found to be open on loopback only

	logMu     sync.Mutex // guards logOffset, and is held while the log is written out
	logOffset int64
}

// NewClient returns a client that reaches the guest's TCP ports through dial.
func NewClient(dial func(ctx context.Context, port int) (net.Conn, error)) *Client {
	return &Client{dial: dial}
}

// Error is a failure that init reported: the guest is alive, and the call did not succeed.
type Error struct{ Message string }

func (e *Error) Error() string { return e.Message }

// maxMessage bounds the text of an Error.
const maxMessage = 2048

// printable makes a guest's text safe for a terminal or a log.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, s[:min(len(s), maxMessage)])
}

// exchange is the part of a call between its request and its reply.
type exchange struct {
	// start runs once the request is sent, and must not block. Its context ends with the call.
	start func(ctx context.Context, out *wire.Sender)
	// frame takes each frame before the reply. The payload is valid until it returns.
	frame func(out *wire.Sender, kind wire.Kind, payload []byte) error
}

// ask makes a call that is only a request and a reply.
func (c *Client) ask(ctx context.Context, req wire.Request) error {
	_, err := c.call(ctx, req, exchange{})
	return err
}

func (c *Client) call(ctx context.Context, req wire.Request, x exchange) (wire.Reply, error) {
	conn, err := c.dial(ctx, wire.ControlPort)
	if err != nil {
		return wire.Reply{}, lost(ctx, err)
	}
	defer abort(conn)
	return converse(ctx, conn, req, x)
}

// converse reads nothing past the reply, so the connection can go on to carry something else.
func converse(ctx context.Context, conn net.Conn, req wire.Request, x exchange) (reply wire.Reply, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	release := interruptible(ctx, conn)
	defer func() {
		if !release() && err == nil {
			err = context.Cause(ctx)
		}
	}()

	out := wire.NewSender(conn)
	if err := out.Send(wire.KindRequest, wire.Marshal(&req)); err != nil {
		return reply, lost(ctx, err)
	}
	if x.start != nil {
		x.start(ctx, out)
	}
	var kind wire.Kind
	var payload []byte
	for {
		if kind, payload, err = wire.ReadFrame(conn, payload); err != nil {
			return reply, lost(ctx, err)
		}
		if kind == wire.KindReply {
			break
		}
		if x.frame == nil {
			return reply, lost(ctx, wire.ErrMalformed)
		}
		if err := x.frame(out, kind, payload); err != nil {
			return reply, err
		}
	}
	if err := wire.Unmarshal(payload, &reply); err != nil {
		return wire.Reply{}, lost(ctx, err)
	}
	if reply.Error != "" {
		return reply, &Error{printable(reply.Error)}
	}
	return reply, nil
}

// interruptible makes I/O on conn fail once ctx ends. release reports whether it has not.
func interruptible(ctx context.Context, conn net.Conn) (release func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
}

// abort closes with a reset, which leaves no state on either side for a snapshot to keep.
func abort(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // it fails only if the connection is already gone
	}
	conn.Close()
}

// lost explains a failed connection to init.
func lost(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("talk to the guest's init: %w", err)
}
