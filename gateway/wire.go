package gateway

import (
	"bufio"
	"errors"
	"math"
	"net/http"
	"strconv"
	"sync"

	"torpor/app"
)

const unlimited = math.MaxInt64

var errLongHeader = errors.New("its headers are longer than 256 KiB")

// wire is the app's end of one HTTP/1.1 exchange.
type wire struct {
	conn      app.Conn
	in        *bufio.Reader // reads through the wire
	head      []byte
	allowance int64 // how much more may be read
	heard     bool  // the app has sent something
	// unflushed holds data for the visitor. It is flushed just before the gateway would wait for
	// the app, so a stream is never delayed and a whole response still takes one write.
	unflushed http.Flusher
}

var wires = sync.Pool{New: func() any {
	w := &wire{}
	w.in = bufio.NewReaderSize(w, 8<<10)
	return w
}}

func newWire(conn app.Conn) *wire {
	w := wires.Get().(*wire)
	w.conn, w.allowance = conn, maxResponseHeader
	return w
}

func (w *wire) free() {
	*w = wire{in: w.in, head: w.head[:0]}
	w.in.Reset(w)
	wires.Put(w)
}

func (w *wire) Read(p []byte) (int, error) {
	if w.allowance <= 0 {
		return 0, errLongHeader
	}
	if w.unflushed != nil {
		w.unflushed.Flush()
		w.unflushed = nil
	}
	n, err := w.conn.Read(p)
	w.allowance -= int64(n)
	w.heard = w.heard || n > 0
	return n, err
}

// takeBuffered returns up to n bytes that were already read. They last until the next read.
func (w *wire) takeBuffered(n int64) []byte {
	data, _ := w.in.Peek(int(min(n, int64(w.in.Buffered()))))
	_, _ = w.in.Discard(len(data))
	return data
}

// writeHead sends the request line and headers. net/http has checked every name and value; the
// framing is the gateway's own, so that the app and it cannot disagree on where the request ends.
func (w *wire) writeHead(v *visit) error {
	r := v.r
	b := append(w.head, r.Method...)
	b = append(append(append(b, ' '), v.target...), " HTTP/1.1\r\n"...)
	b = appendField(b, "Host", r.Host)
	for name, values := range r.Header {
		if name != "Content-Length" && name != "Host" {
			for _, value := range values {
				b = appendField(b, name, value)
			}
		}
	}
	switch {
	case r.ContentLength < 0:
		b = appendField(b, "Transfer-Encoding", "chunked")
		for name := range r.Trailer {
			b = appendField(b, "Trailer", name)
		}
	case r.ContentLength > 0, r.Header["Content-Length"] != nil,
		r.Method == http.MethodPost, r.Method == http.MethodPut, r.Method == http.MethodPatch:
		b = appendField(b, "Content-Length", strconv.FormatInt(r.ContentLength, 10))
	}
	if v.upgrade != "" {
		b = appendField(appendField(b, "Connection", "Upgrade"), "Upgrade", v.upgrade)
	}
	w.head = append(b, "\r\n"...)
	_, err := w.conn.Write(w.head)
	return err
}

func appendField(b []byte, name, value string) []byte {
	return append(append(append(append(b, name...), ": "...), value...), "\r\n"...)
}
