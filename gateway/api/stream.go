package api

import (
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/labstack/echo/v4"

	"torpor/gateway/api/client"
)

// heartbeat keeps proxies from closing a quiet call, and finds callers who have gone.
const heartbeat = 10 * time.Second

// stream runs a long call, and answers with lines of JSON: its progress, then its result or
// error. A call that fails before any progress gets an HTTP status instead.
func stream[T any](c echo.Context, work func(progress io.Writer) (T, error)) error {
	c.Response().Header().Set(echo.HeaderContentType, "application/x-ndjson")
	out := &frameWriter[T]{out: flusher{c.Response()}}
	stop := every(heartbeat, func() { _, _ = out.Write(nil) })
	result, err := work(out)
	stop()

	out.mu.Lock()
	defer out.mu.Unlock()
	out.ended = true
	switch {
	case err == nil:
		return out.send(client.Frame[T]{Result: &result})
	case !c.Response().Committed:
		return err
	}
	failure, _ := describe(err)
	return out.send(client.Frame[T]{Error: failure})
}

// every calls fn periodically until stop, which does not wait for a call under way.
func every(period time.Duration, fn func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		for ticks := time.Tick(period); ; {
			select {
			case <-ticks:
				fn()
			case <-done:
				return
			}
		}
	}()
	return func() { close(done) }
}

// frameWriter turns text into progress frames.
type frameWriter[T any] struct {
	mu      sync.Mutex // guards all
	out     io.Writer
	partial []byte // a character that a write cut in two
	ended   bool
}

func (w *frameWriter[T]) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return len(p), nil
	}
	text := append(w.partial, p...)
	whole := len(text)
	for i := max(0, len(text)-utf8.UTFMax+1); i < whole; i++ {
		if !utf8.FullRune(text[i:]) {
			whole = i
		}
	}
	w.partial = text[whole:]
	return len(p), w.send(client.Frame[T]{Progress: string(text[:whole])})
}

func (w *frameWriter[T]) send(frame client.Frame[T]) error {
	return json.NewEncoder(w.out).Encode(frame)
}

// flusher sends each write at once.
type flusher struct{ res *echo.Response }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.res.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.res.Writer).Flush()
}
