package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"torpor/app"
)

// switchProtocols completes an upgrade, such as to a WebSocket, and lasts as long as it does.
func (v *visit) switchProtocols(resp *http.Response, wire *wire) error {
	protocol := first(resp.Header, "Upgrade")
	if v.upgrade == "" || !strings.EqualFold(protocol, v.upgrade) {
		return fmt.Errorf("the app switched to protocol %q, which the visitor did not ask for", protocol)
	}
	visitor, buffered, err := http.NewResponseController(v.w).Hijack()
	if err != nil {
		return err
	}
	defer visitor.Close()
	v.status = http.StatusSwitchingProtocols
	v.takeHeaders(resp.Header)
	h := v.w.Header()
	h.Set("Connection", "Upgrade")
	h.Set("Upgrade", protocol)

	// Either side may have sent the new protocol's first bytes with its header.
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n") // Flush reports errors
	_ = h.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	_, _ = buffered.Write(wire.takeBuffered(unlimited))
	abortOn(buffered.Flush())
	if early, _ := buffered.Peek(buffered.Reader.Buffered()); len(early) > 0 {
		_, err = wire.conn.Write(early)
		abortOn(err)
	}
	v.sent = v.g.tunnel(visitor, wire.conn)
	return nil
}

// tunnel copies both ways until both have ended, and returns how much the app sent. Once one
// side has finished, the other may be silent only for the stall limit, or a peer that never
// closes would keep the app awake.
func (g *Gateway) tunnel(visitor net.Conn, conn app.Conn) int64 {
	ctx, cut := context.WithCancel(g.stopping)
	defer cut()
	context.AfterFunc(ctx, func() {
		visitor.Close()
		conn.Close()
	})
	pass := func(to, from net.Conn) (total int64) {
		for {
			n, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
			total += n
			if n > 0 && errors.Is(err, os.ErrDeadlineExceeded) {
				_ = from.SetReadDeadline(time.Now().Add(g.cfg.Limits.Stall))
				continue
			}
			if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
				cut()
			}
			_ = to.SetReadDeadline(time.Now().Add(g.cfg.Limits.Stall))
			return total
		}
	}
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		pass(conn, visitor)
	}()
	sent := pass(visitor, conn)
	<-uploaded
	return sent
}
