package gateway

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// spliceFrom is the size of body from which the kernel moves it faster than a copy does.
const spliceFrom = 64 << 10

type buffer = [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// relay sends the app's HTTP/1.1 response to the visitor.
func (v *visit) relay(resp *http.Response, wire *wire) {
	v.relayHeader(resp)
	if resp.Body == http.NoBody {
		return
	}
	if resp.ContentLength > 0 && resp.ContentLength <= int64(wire.in.Buffered()) {
		abortOn(v.write(wire.takeBuffered(resp.ContentLength)))
		return
	}
	flusher := v.w.(http.Flusher)
	if socket := socketOf(wire.conn); socket != nil && resp.ContentLength >= spliceFrom && v.r.TLS == nil && v.r.ProtoMajor == 1 {
		abortOn(v.write(wire.takeBuffered(resp.ContentLength)))
		flusher.Flush()
		n, err := io.CopyN(v.w, socket, resp.ContentLength-v.sent)
		v.sent += n
		abortOn(err)
		return
	}
	if strings.HasPrefix(first(resp.Header, "Content-Type"), eventStream) {
		// Its client connects again by itself, and it would otherwise hold up a shutdown for ever.
		conn := wire.conn
		defer context.AfterFunc(v.g.stopping, func() { _ = conn.SetDeadline(longAgo) })()
	}
	wire.unflushed = flusher
	v.relayBody(resp, func() { wire.unflushed = flusher })
}

func (v *visit) relayHeader(resp *http.Response) {
	if resp.StatusCode == http.StatusNotModified || resp.StatusCode == http.StatusNoContent {
		delete(resp.Header, "Content-Length") // HTTP/2 clients would wait for that body
	}
	v.takeHeaders(resp.Header)
	delete(resp.Trailer, wakeHeader)
	for name := range resp.Trailer {
		v.w.Header().Add("Trailer", name)
	}
	v.writeHeader(resp.StatusCode)
}

// relayBody copies the body and trailers, and calls wrote after each piece.
func (v *visit) relayBody(resp *http.Response, wrote func()) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, err := resp.Body.Read(buf[:])
		if n > 0 {
			abortOn(v.write(buf[:n]))
			wrote()
		}
		if err == io.EOF {
			break
		}
		abortOn(err)
	}
	delete(resp.Trailer, wakeHeader)
	if len(resp.Trailer) > 0 {
		v.w.(http.Flusher).Flush() // or a short body would get a length, and lose its trailers
	}
	for name, values := range resp.Trailer {
		delete(v.w.Header(), name)
		v.w.Header()[http.TrailerPrefix+name] = values
	}
}

func (v *visit) write(data []byte) error {
	if v.r.ProtoMajor == 2 {
		// One stream can stall while its connection is healthy, which the kernel cannot see.
		control := http.NewResponseController(v.w)
		_ = control.SetWriteDeadline(time.Now().Add(v.g.cfg.Limits.Stall))
		defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	}
	n, err := v.w.Write(data)
	v.sent += int64(n)
	return err
}

// abortOn breaks off a response that has begun, so that the visitor cannot take it for complete.
func abortOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
