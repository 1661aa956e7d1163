package client

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
)

// Exec is a command to run in an app's VM.
type Exec struct {
	Argv    []string `json:"argv"`
	Service string   `json:"service,omitempty"`
	// TTY, if set, gives the command a terminal of that size.
	TTY *WindowSize `json:"tty,omitempty"`
}

// WindowSize is a terminal's.
type WindowSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Stdio connects a command. Resize may be nil.
type Stdio struct {
	In       io.Reader
	Out, Err io.Writer
	Resize   <-chan WindowSize
}

// Exec runs a command and returns its exit status. The command is killed if ctx ends.
func (c *Client) Exec(ctx context.Context, name string, command Exec, stdio Stdio) (int, error) {
	r := withJSON(post(appPath(name)+"/exec"), command)
	r.header.Set("Connection", "Upgrade")
	r.header.Set("Upgrade", ExecProtocol)
	body, err := c.open(ctx, r)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { body.Close() })
	conn, ok := body.(io.Writer)
	if !ok {
		return 0, errors.New("the connection was not upgraded: have the proxy before the server pass on the Upgrade header")
	}
	frames := NewFrames(bufio.NewReader(body), conn)
	// A write fails only once the connection has, and receiveOutput reports that.
	go func() {
		_, _ = io.Copy(frames.Writer(Stdin), stdio.In)
		_ = frames.Send(Stdin, nil)
	}()
	go sendResizes(ctx, frames, stdio.Resize)
	return receiveOutput(frames, stdio)
}

func sendResizes(ctx context.Context, frames *Frames, sizes <-chan WindowSize) {
	for {
		select {
		case <-ctx.Done():
			return
		case size := <-sizes:
			if frames.Send(Window, binary.BigEndian.AppendUint32(nil, uint32(size.Rows)<<16|uint32(size.Cols))) != nil {
				return
			}
		}
	}
}

func receiveOutput(frames *Frames, stdio Stdio) (int, error) {
	for {
		channel, payload, err := frames.Read()
		switch {
		case err != nil:
			return 0, lost(err)
		case len(payload) == 0:
		case channel == Stdout:
			_, err = stdio.Out.Write(payload)
		case channel == Stderr:
			_, err = stdio.Err.Write(payload)
		case channel == Exit:
			return int(payload[0]), nil
		case channel == Failure:
			err = errors.New(string(payload))
		}
		if err != nil {
			return 0, err
		}
	}
}
