package hibernate

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"torpor/internal/wait"
	"torpor/runtime"
)

const (
	// relayDelay keeps init's work on the log out of the way of a wake's first response.
	relayDelay = 300 * time.Millisecond
	// logRate is how many bytes a second are taken from a guest. It drops what it cannot buffer.
	logRate = 1 << 20
	// A drain waits at most this long for a guest that prints without end.
	drainLogPatience = 5 * time.Second
	recentBytes      = 4096
	recentLines      = 20
)

// logRelay moves a guest's output to the app's log.
type logRelay struct {
	vm  *runtime.VM
	out io.Writer

	mu     sync.Mutex // guards cancel and done, and is held while draining
	cancel context.CancelFunc
	done   chan struct{}

	recentMu sync.Mutex
	recent   []byte
}

// start follows the log from a moment later, and calls settled then.
func (r *logRelay) start(settled func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancel == nil {
		r.follow(relayDelay, settled)
	}
}

func (r *logRelay) follow(delay time.Duration, settled func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	r.cancel, r.done = cancel, done
	go func() {
		defer close(done)
		w := &throttled{ctx: ctx, out: r, limit: rate.NewLimiter(logRate, logRate)}
		for ; wait.For(ctx, delay) == nil; delay = time.Second {
			if settled != nil {
				r.vm.AwaitLull(ctx)
				settled()
				settled = nil
			}
			_ = r.vm.Guest().Logs(ctx, w, true) // it ends with the guest's connection, which is made again
		}
	}()
}

// halt reports whether the relay was following.
func (r *logRelay) halt() bool {
	if r.cancel == nil {
		return false
	}
	r.cancel()
	<-r.done
	r.cancel = nil
	return true
}

func (r *logRelay) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halt()
}

// drain takes what the guest has buffered, and leaves no connection to it.
func (r *logRelay) drain(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halt()
	r.take(ctx)
}

// catchUp takes what a running guest has buffered, and follows on.
func (r *logRelay) catchUp(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.halt() {
		r.take(ctx)
		r.follow(0, nil)
	}
}

func (r *logRelay) take(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, drainLogPatience)
	defer cancel()
	_ = r.vm.Guest().Logs(ctx, r, false) // what is not taken now stays in the guest
}

func (r *logRelay) Write(p []byte) (int, error) {
	r.recentMu.Lock()
	r.recent = append(r.recent, p[max(0, len(p)-recentBytes):]...)
	r.recent = r.recent[max(0, len(r.recent)-recentBytes):]
	r.recentMu.Unlock()
	return r.out.Write(p)
}

// lastLines is the end of what this VM's processes printed.
func (inst *instance) lastLines() string {
	r := &inst.logs
	r.drain(inst.ctx)
	r.recentMu.Lock()
	defer r.recentMu.Unlock()
	return strings.TrimSpace(string(lastLines(r.recent, recentLines)))
}

type throttled struct {
	ctx   context.Context
	out   io.Writer
	limit *rate.Limiter
}

func (t *throttled) Write(p []byte) (int, error) {
	_ = t.limit.WaitN(t.ctx, min(len(p), logRate)) // what has been taken is written, also at the end
	return t.out.Write(p)
}

// console labels the lines of other output, such as the kernel's or a hook's, for an app's log.
type console struct {
	out   io.Writer
	label string

	mu      sync.Mutex // guards partial
	partial []byte
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.partial = append(c.partial, p...)
	end := bytes.LastIndexByte(c.partial, '\n') + 1
	if len(c.partial)-end > recentBytes {
		end = len(c.partial)
	}
	c.emit(end)
	return len(p), nil
}

func (c *console) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.emit(len(c.partial))
}

func (c *console) emit(end int) {
	var text []byte
	for line := range bytes.Lines(c.partial[:end]) {
		text = append(append(append(append(text, c.label...), ": "...), bytes.TrimRight(line, "\r\n")...), '\n')
	}
	if c.partial = c.partial[end:]; len(text) > 0 {
		_, _ = c.out.Write(text) // an app's log does not fail
	}
}
