package cluster

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"torpor/app"
	"torpor/internal/wait"
)

type admitFunc func(context.Context, ask) (app.Conn, error)

var relayBuffers = sync.Pool{New: func() any { return new([maxPayload]byte) }}

// serveLink is the owner's end of a link. It counts the visit under way in open.
func serveLink(ctx context.Context, l *link, heartbeat time.Duration, admit admitFunc, open *atomic.Int64) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, l.close)

	// The heartbeat shows the other node that a long wake goes on, and this one that the other
	// has hung up while the link is not being read.
	var busy atomic.Bool
	go func() {
		for wait.For(ctx, heartbeat) == nil {
			if busy.Load() && l.send(frameData, nil) != nil {
				cancel()
			}
		}
	}()
	for {
		var want ask
		kind, payload, err := readFrame(l.in)
		if err != nil || kind != frameAsk || json.Unmarshal(payload, &want) != nil {
			return
		}
		busy.Store(true)
		open.Add(1)
		err = serveVisit(ctx, l, want, admit)
		open.Add(-1)
		busy.Store(false)
		if err != nil {
			return
		}
	}
}

// serveVisit returns an error if the link can carry no other.
func serveVisit(ctx context.Context, l *link, want ask, admit admitFunc) error {
	conn, err := admit(ctx, want)
	if err != nil {
		return sendJSON(l, frameAnswer, refusal(err))
	}
	defer conn.Close()
	unwatch := context.AfterFunc(ctx, func() { conn.Close() })
	defer unwatch()
	if err := sendJSON(l, frameAnswer, answer{Wake: conn.Wake(), Reused: conn.Reused()}); err != nil {
		return err
	}
	var sent uint64
	relayed := make(chan error, 1)
	go func() { relayed <- relay(l, conn, &sent) }()

	// If the app stops reading, what it has sent still counts: its response, or how it closed.
	for whole := true; ; {
		switch kind, payload, err := readFrame(l.in); {
		case err != nil:
			return err
		case kind == frameData && whole:
			_, err := conn.Write(payload)
			whole = err == nil
		case kind == frameData:
		case kind == frameEnd:
			whole, _ = false, conn.CloseWrite()
		case kind == frameRelease:
			_ = conn.SetReadDeadline(time.Unix(1, 0)) // if it is closed, the relay has ended anyway
			quiet := errors.Is(<-relayed, os.ErrDeadlineExceeded)
			conn.Release(whole && quiet && len(payload) == 8 && binary.BigEndian.Uint64(payload) == sent)
			return l.send(frameReleased, nil)
		default:
			return errProtocol
		}
	}
}

// relay passes on what the app sends, and returns why it stopped.
func relay(l *link, conn app.Conn, sent *uint64) error {
	buf := relayBuffers.Get().(*[maxPayload]byte)
	defer relayBuffers.Put(buf)
	for {
		n, err := conn.Read(buf[:])
		if *sent += uint64(n); n > 0 {
			if err := l.send(frameData, buf[:n]); err != nil {
				return err
			}
		}
		switch {
		case err == nil:
		case errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case errors.Is(err, io.EOF):
			return l.send(frameEnd, nil)
		case errors.Is(err, syscall.ECONNRESET):
			return l.send(frameReset, nil)
		default:
			return l.send(frameBroken, fmt.Appendf(nil, "%.2000s", err))
		}
	}
}
