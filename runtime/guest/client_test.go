package guest

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"torpor/runtime/guest/wire"
)

// facing returns a client whose guest does whatever behave does.
func facing(behave func(out *wire.Sender)) *Client {
	return NewClient(func(context.Context, int) (net.Conn, error) {
		host, guest := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, guest) }()
		go behave(wire.NewSender(guest))
		return host, nil
	})
}

func TestCallsToASilentGuestEndWithTheirContext(t *testing.T) {
	c := facing(func(*wire.Sender) {})
	for name, call := range map[string]func(context.Context) error{
		"Ready":    c.Ready,
		"Check":    c.Check,
		"Wake":     func(ctx context.Context) error { return c.Wake(ctx, false) },
		"Sync":     func(ctx context.Context) error { return c.Sync(ctx, true) },
		"Logs":     func(ctx context.Context) error { return c.Logs(ctx, io.Discard, true) },
		"WaitPort": func(ctx context.Context) error { return c.WaitPort(ctx, "app", 80) },
		"Extract": func(ctx context.Context) error {
			return c.Extract(ctx, "", "/", strings.NewReader(strings.Repeat("x", 1<<20)))
		},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: %v", name, err)
		}
		cancel()
	}
}

func TestAGuestsErrorIsShortAndPrintable(t *testing.T) {
	err := facing(func(out *wire.Sender) {
		_ = out.Send(wire.KindReply, wire.Marshal(&wire.Reply{Error: strings.Repeat("\x1b[2J\n", 10000)}))
	}).Check(t.Context())
	if reported, ok := errors.AsType[*Error](err); !ok || len(reported.Message) > maxMessage || strings.ContainsAny(reported.Message, "\x1b\n") {
		t.Errorf("got %q", err)
	}
}

func TestALogWithNoEndIsCutOff(t *testing.T) {
	err := facing(func(out *wire.Sender) {
		for chunk := (wire.LogChunk{Text: strings.Repeat("x", wire.Chunk)}); out.Send(wire.KindLog, wire.Marshal(&chunk)) == nil; {
			chunk.End += wire.Chunk
		}
	}).Logs(t.Context(), io.Discard, false)
	if !errors.Is(err, wire.ErrMalformed) {
		t.Error(err)
	}
}

func TestLinesSentAgainAreWrittenOnce(t *testing.T) {
	var log strings.Builder
	err := facing(func(out *wire.Sender) {
		for _, text := range []string{"a\n", "a\nb\n", "a\n"} {
			_ = out.Send(wire.KindLog, wire.Marshal(&wire.LogChunk{End: int64(len(text)), Text: text}))
		}
		_ = out.Send(wire.KindReply, wire.Marshal(&wire.Reply{}))
	}).Logs(t.Context(), &log, false)
	if err != nil || log.String() != "a\nb\n" {
		t.Errorf("got %q, %v", &log, err)
	}
}
