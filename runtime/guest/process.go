package guest

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"torpor/runtime/guest/wire"
)

// Start runs a process whose output goes to the log. Once WaitPort has seen it listen, or
// Supervise was called, it is started again whenever it ends, after a growing pause.
func (c *Client) Start(ctx context.Context, p Process) error {
	return c.ask(ctx, wire.Request{Op: wire.OpStart, Process: p})
}

// Supervise has a started process restarted from now on. It is for those that have no port.
func (c *Client) Supervise(ctx context.Context, process string) error {
	return c.ask(ctx, wire.Request{Op: wire.OpSupervise, Name: process})
}

// WaitPort returns as soon as the port is open, and fails as soon as the process ends. It
// waits through the pause before a restart.
func (c *Client) WaitPort(ctx context.Context, process string, port int) error {
	var open wire.Ports
	_, err := c.call(ctx, wire.Request{Op: wire.OpWaitPort, Name: process, Port: port}, exchange{
		frame: func(_ *wire.Sender, _ wire.Kind, payload []byte) error { return wire.Unmarshal(payload, &open) },
	})
	if err == nil || ctx.Err() == nil {
		return err
	}
	found := "no port is open"
	if len(open) > 0 {
		found = "open ports: " + strings.ReplaceAll(strings.Trim(fmt.Sprint(open[:min(len(open), 16)]), "[]"), " ", ", ")
	}
	return fmt.Errorf("%s is not listening on port %d (%s): %w", process, port, found, err)
}

// Check returns an *Error if a started process has ended or keeps crashing.
func (c *Client) Check(ctx context.Context) error {
	return c.ask(ctx, wire.Request{Op: wire.OpCheck})
}

// Stop ends the started processes, the latest first, and syncs the filesystems. They get
// SIGTERM, and share grace between them before SIGKILL.
func (c *Client) Stop(ctx context.Context, grace time.Duration) error {
	return c.ask(ctx, wire.Request{Op: wire.OpStop, Grace: grace})
}

// Stdio is a command's input and output. Any of its fields may be left out.
type Stdio struct {
	In       io.Reader
	Out, Err io.Writer
	// TTY gives the command a terminal, all of whose output goes to Out.
	TTY    bool
	Resize <-chan WindowSize
}

// Run runs a command to its end, and returns its exit status: 128 plus the signal's number, if
// one killed it. When ctx ends, the command and all that it started are killed. A Read of
// stdio.In may still be in progress when Run returns.
func (c *Client) Run(ctx context.Context, p Process, stdio Stdio) (exit int, err error) {
	req := wire.Request{Op: wire.OpRun, Process: p, TTY: stdio.TTY}
	select {
	case req.Window = <-stdio.Resize:
	default:
	}
	reply, err := c.stream(ctx, req, stdio)
	return reply.Exit, err
}

// Logs moves the output of started processes to w, as whole lines of the form "name: text".
// Without follow, it returns when none is left. Each line goes to one call only.
func (c *Client) Logs(ctx context.Context, w io.Writer, follow bool) error {
	c.logMu.Lock()
	req := wire.Request{Op: wire.OpLogs, Follow: follow, Since: c.logOffset}
	c.logMu.Unlock()
	var total int
	_, err := c.call(ctx, req, exchange{frame: func(out *wire.Sender, _ wire.Kind, payload []byte) error {
		var chunk wire.LogChunk
		if total += len(payload); wire.Unmarshal(payload, &chunk) != nil || (!follow && total > wire.MaxFrame) {
			return lost(ctx, wire.ErrMalformed)
		}
		if err := c.deliver(w, chunk); err != nil {
			return err
		}
		if err := out.Send(wire.KindLog, wire.Marshal(&wire.LogChunk{End: chunk.End})); err != nil {
			return lost(ctx, err)
		}
		return nil
	}})
	return err
}

// deliver writes the part of a chunk that no call has written. The guest sends lines again
// until it has a receipt, and a cancelled call may not have sent one.
func (c *Client) deliver(w io.Writer, chunk wire.LogChunk) error {
	c.logMu.Lock()
	defer c.logMu.Unlock()
	if chunk.End <= c.logOffset {
		return nil
	}
	fresh := min(int(chunk.End-c.logOffset), len(chunk.Text))
	if _, err := io.WriteString(w, chunk.Text[len(chunk.Text)-fresh:]); err != nil {
		return err
	}
	c.logOffset = chunk.End
	return nil
}
