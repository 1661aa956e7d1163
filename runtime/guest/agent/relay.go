package agent

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"

	"torpor/runtime/guest/wire"
)

// relay joins the host's connection to a port that is open on loopback only.
func relay(host *net.TCPConn, port int) {
	var app *net.TCPConn
	var err error
	for _, address := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		if app, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, uint16(port)))); err == nil {
			break
		}
	}
	newSession(host).finish(&wire.Reply{}, err)
	if err != nil {
		return
	}
	defer app.Close()
	var upload sync.WaitGroup
	upload.Go(func() {
		if forward(app, host) != nil {
			reset(app)
		}
	})
	if forward(host, app) != nil {
		reset(host)
	}
	upload.Wait()
}

// reset tells the peer that its stream was cut short, not ended.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // it fails only if the connection is already gone
	conn.Close()
}

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// copyPlainly copies with read and write. They are in use anyway, where splice would be more
// kernel code to bring in at a wake.
func copyPlainly(to io.Writer, from io.Reader) error {
	buf := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buf)
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buf[:])
	return err
}

// forward copies one direction, and returns an error only if from failed. When to stops
// reading, what it has already written must still reach the other side.
func forward(to, from *net.TCPConn) error {
	err := copyPlainly(to, from)
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "read" {
		return err
	}
	_ = to.CloseWrite() // a dead connection is noticed by its reader
	return nil
}
