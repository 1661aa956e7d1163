package api

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/runtime/guest"
)

func (s *Server) exec(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Exec](c)
	switch {
	case err != nil:
		return err
	case len(req.Argv) == 0:
		return invalid(errors.New("exec needs a command"))
	case c.Request().ProtoMajor != 1 || !strings.EqualFold(c.Request().Header.Get(echo.HeaderUpgrade), client.ExecProtocol):
		return invalid(errors.New("exec needs HTTP/1.1 and the header `Upgrade: " + client.ExecProtocol + "`: have any proxy before the server pass it on"))
	}
	conn, buffered, err := c.Response().Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := s.interruptible(c)
	defer cancel()
	// From here on, a write fails only if the caller has gone, which the reader notices.
	_ = conn.SetDeadline(time.Time{})
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+client.ExecProtocol+"\r\n\r\n")
	context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(time.Second)) })

	frames := client.NewFrames(buffered, conn)
	stdin, feed := io.Pipe()
	sizes := make(chan guest.WindowSize, 1)
	if req.TTY != nil {
		sizes <- guest.WindowSize{Rows: req.TTY.Rows, Cols: req.TTY.Cols}
	}
	go func() {
		defer cancel()
		receiveInput(frames, feed, sizes)
	}()
	// The reader cannot notice while it waits for a command that takes no input.
	defer every(heartbeat, func() {
		if frames.Send(client.Stdout, nil) != nil {
			cancel()
		}
	})()

	status, err := s.Manager.Exec(ctx, rec.ID, req.Service, req.Argv, guest.Stdio{
		In: stdin, Out: frames.Writer(client.Stdout), Err: frames.Writer(client.Stderr), TTY: req.TTY != nil, Resize: sizes,
	})
	stdin.Close()
	if err != nil && s.open.Err() != nil {
		err = app.ErrStopping
	}
	if err != nil {
		_ = frames.Send(client.Failure, []byte(err.Error()))
	} else {
		_ = frames.Send(client.Exit, []byte{byte(status)})
	}
	// Closing with input unread would reset the connection, and could lose the last frames.
	select {
	case <-ctx.Done():
	case <-time.After(time.Minute):
	}
	return nil
}

// receiveInput returns when the caller hangs up.
func receiveInput(frames *client.Frames, stdin *io.PipeWriter, sizes chan guest.WindowSize) {
	defer stdin.Close()
	for {
		channel, payload, err := frames.Read()
		switch {
		case err != nil:
			// Input that was cut short must not look complete to the command.
			stdin.CloseWithError(io.ErrUnexpectedEOF)
			return
		case channel == client.Stdin && len(payload) == 0:
			stdin.Close()
		case channel == client.Stdin:
			_, _ = stdin.Write(payload) // fails once the command has ended
		case channel == client.Window && len(payload) == 4:
			select {
			case <-sizes: // only the latest matters
			default:
			}
			sizes <- guest.WindowSize{Rows: binary.BigEndian.Uint16(payload), Cols: binary.BigEndian.Uint16(payload[2:])}
		}
	}
}
