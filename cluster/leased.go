package cluster

import (
	"errors"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"torpor/app"
)

// leasedConn is a connection to an app of this node, which passes no byte after its term. It
// must not offer NetConn, through which the gateway would go around it.
type leasedConn struct {
	app.Conn
	term  *term
	heard bool
}

func (c *leasedConn) Write(p []byte) (int, error) {
	if c.term.over() {
		return 0, errLapsed
	}
	return c.Conn.Write(p)
}

func (c *leasedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.term.over() {
		return 0, errLapsed
	}
	if c.heard = c.heard || n > 0; !c.heard && errors.Is(err, io.EOF) && c.Reused() && c.unacknowledged() {
		err = syscall.ECONNRESET // the app had closed before the request arrived, which the gateway cannot see from here
	}
	return n, err
}

func (c *leasedConn) unacknowledged() bool {
	wrapper, ok := c.Conn.(interface{ NetConn() net.Conn })
	if !ok {
		return false
	}
	raw, err := wrapper.NetConn().(syscall.Conn).SyscallConn()
	if err != nil {
		return false
	}
	queued := 0
	_ = raw.Control(func(fd uintptr) { queued, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }) // a failure proves nothing
	return queued > 0
}
