package guest

import (
	"context"
	"errors"
	"fmt"
	"io"

	"torpor/runtime/guest/wire"
)

// stream makes a call that has input and output.
func (c *Client) stream(ctx context.Context, req wire.Request, stdio Stdio) (wire.Reply, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	unanswered := make(chan struct{}, wire.Window)
	return c.call(ctx, req, exchange{
		start: func(ctx context.Context, out *wire.Sender) {
			go func() {
				if err := sendInput(ctx, out, stdio.In, unanswered); err != nil {
					fail(fmt.Errorf("read the input: %w", err))
				}
			}()
			if stdio.Resize != nil {
				go sendSizes(ctx, out, stdio.Resize)
			}
		},
		frame: func(_ *wire.Sender, kind wire.Kind, payload []byte) error {
			switch kind {
			case wire.KindData:
				return writeTo(stdio.Out, payload)
			case wire.KindStderr:
				return writeTo(stdio.Err, payload)
			case wire.KindCredit:
				select {
				case <-unanswered:
					return nil
				default:
				}
			}
			return lost(ctx, wire.ErrMalformed)
		},
	})
}

func writeTo(w io.Writer, p []byte) (err error) {
	if w != nil {
		_, err = w.Write(p)
	}
	return err
}

// sendInput returns only errors of in. Those of the connection are seen by its reader.
func sendInput(ctx context.Context, out *wire.Sender, in io.Reader, unanswered chan<- struct{}) error {
	send := func(p []byte) bool {
		select {
		case unanswered <- struct{}{}:
			return out.Send(wire.KindData, p) == nil
		case <-ctx.Done():
			return false
		}
	}
	if in != nil {
		for buf := make([]byte, wire.Chunk); ; {
			n, err := in.Read(buf)
			if n > 0 && !send(buf[:n]) {
				return nil
			}
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
		}
	}
	send(nil)
	return nil
}

func sendSizes(ctx context.Context, out *wire.Sender, sizes <-chan WindowSize) {
	for {
		select {
		case size, ok := <-sizes:
			if !ok || out.Send(wire.KindResize, wire.Marshal(&size)) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}
