package gateway

import (
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"torpor/app"
)

// socketOf returns the socket under a connection, if the Waker allows it to be used directly.
func socketOf(conn app.Conn) *net.TCPConn {
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		socket, _ := wrapper.NetConn().(*net.TCPConn)
		return socket
	}
	return nil
}

// closedUnread says whether the app closed a connection without reading the request just written,
// given the error that came in place of an answer. A kernel resets a connection that is closed
// with data unread; and a FIN acknowledges all that arrived before it, so one that leaves the
// request unacknowledged was sent before the request arrived.
func closedUnread(conn app.Conn, err error) bool {
	if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return true
	}
	socket := socketOf(conn)
	if socket == nil {
		return false
	}
	unacknowledged := 0
	err = control(socket, func(fd int) (err error) {
		unacknowledged, err = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		return err
	})
	return err == nil && unacknowledged > 0
}

// dropStalledReaders has the kernel end connections that take no data for so long. Accepted sockets
// inherit the option, so it costs a request nothing, and it covers spliced bodies and tunnels.
// Multipath TCP lacks it, which is why go.mod turns that off.
func dropStalledReaders(l net.Listener, after time.Duration) error {
	socket, ok := l.(*net.TCPListener)
	if !ok {
		return nil
	}
	return control(socket, func(fd int) error {
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(after.Milliseconds()))
	})
}

func control(socket syscall.Conn, do func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	err = raw.Control(func(fd uintptr) { failed = do(int(fd)) })
	return errors.Join(err, failed)
}
