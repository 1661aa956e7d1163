package network

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"time"

	"torpor/runtime/guest"
)

// maxAccepted bounds the server's descriptors that one guest can hold.
const maxAccepted = 1024

// serve hands over the guest's connections to a port of its gateway. When ctx ends, the
// port and the connections are closed.
func (s *Slot) serve(ctx context.Context, port int, handle func(net.Conn)) error {
	var listener net.Listener
	err := s.ns.do(func() (err error) {
		config := net.ListenConfig{KeepAlive: -1}
		config.SetMultipathTCP(false)
		listener, err = config.Listen(ctx, "tcp4", net.JoinHostPort(guest.Gateway, strconv.Itoa(port)))
		return err
	})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil: // out of descriptors, for now
				time.Sleep(100 * time.Millisecond)
			case s.accepted.Load() >= maxAccepted:
				conn.Close()
			default:
				go handle(s.track(ctx, conn.(*net.TCPConn)))
			}
		}
	}()
	return nil
}

// guestConn is a connection that a guest has made to its gateway.
type guestConn struct {
	*net.TCPConn
	forget func()
}

func (s *Slot) track(ctx context.Context, conn *net.TCPConn) *guestConn {
	s.accepted.Add(1)
	stop := context.AfterFunc(ctx, func() {
		// Without a reset, the socket would keep the namespace alive while it waits for a
		// guest that is gone.
		_ = conn.SetLinger(0)
		conn.Close()
	})
	return &guestConn{conn, sync.OnceFunc(func() {
		stop()
		s.accepted.Add(-1)
	})}
}

func (c *guestConn) Close() error {
	c.forget()
	return c.TCPConn.Close()
}
