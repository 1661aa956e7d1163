package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

	"torpor/runtime/guest/wire"
)

// Dial connects to a port of the guest: through init, if it is open on loopback only. Either
// way the connection is one that the client's dial made. If nothing listens there, the error
// is syscall.ECONNREFUSED.
func (c *Client) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port == wire.WakePort || port == wire.ControlPort {
		return nil, fmt.Errorf("port %d belongs to the guest's init: choose another", port)
	}
	if _, known := c.relayed.Load(port); !known {
		conn, err := c.dial(ctx, port)
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return conn, err
		}
	}
	conn, err := c.dial(ctx, wire.ControlPort)
	if err != nil {
		return nil, lost(ctx, err)
	}
	if _, err := converse(ctx, conn, wire.Request{Op: wire.OpDial, Port: port}, exchange{}); err != nil {
		abort(conn)
		if _, refused := errors.AsType[*Error](err); refused {
			c.relayed.Delete(port)
			err = fmt.Errorf("connect to the guest's port %d: %w", port, syscall.ECONNREFUSED)
		}
		return nil, err
	}
	c.relayed.Store(port, true)
	return conn, nil
}
