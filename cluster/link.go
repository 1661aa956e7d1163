package cluster

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"torpor/app"
)

// Nodes tell the two uses of a connection apart by ALPN.
const (
	visitProtocol = "torpor-visit/1"
	callProtocol  = "http/1.1"
)

// A link carries visits, one after another, as frames: a kind, a length of two bytes, and that
// much payload. No byte of a request is sent before the owner has answered the ask, so until
// then the visit can safely be tried again elsewhere.
type frameKind byte

const (
	frameAsk      frameKind = iota + 1 // to the owner: an ask
	frameAnswer                        // from it: an answer
	frameData                          // either way; empty, it is the owner's heartbeat
	frameEnd                           // either way: no more data
	frameReset                         // from the owner: the app reset the connection
	frameBroken                        // from the owner: why else the connection failed
	frameRelease                       // to the owner: if it may keep the connection, the count of bytes read
	frameReleased                      // from it: the link is free
)

const (
	headerSize = 3
	// maxPayload makes a frame fill one TLS record.
	maxPayload = 16<<10 - headerSize
)

type ask struct {
	Visit app.Visit `json:"visit"`
	// Moved says that the visit has followed its app once, which should now stay where it is.
	Moved bool `json:"moved,omitempty"`
}

type answer struct {
	Wake   *app.Wake `json:"wake,omitempty"`
	Reused bool      `json:"reused,omitempty"`
	Error  string    `json:"error,omitempty"`
	Kind   string    `json:"kind,omitempty"`
}

var errorKinds = []error{app.ErrNotFound, app.ErrNoRoom, app.ErrMoved, app.ErrStopping, app.ErrAway}

func refusal(err error) answer {
	a := answer{Error: fmt.Sprintf("%.2000s", err)}
	for _, kind := range errorKinds {
		if errors.Is(err, kind) {
			a.Kind = kind.Error()
		}
	}
	return a
}

func (a answer) err() error {
	if a.Error == "" {
		return nil
	}
	err := errors.New(a.Error)
	for _, kind := range errorKinds {
		if a.Kind == kind.Error() {
			return app.Mark(kind, err)
		}
	}
	return err
}

var errProtocol = errors.New("the other node broke the protocol")

type link struct {
	conn *tls.Conn
	in   *bufio.Reader

	writing sync.Mutex // guards out
	out     []byte
}

func newLink(conn *tls.Conn) *link { return &link{conn: conn, in: newFrameReader(conn)} }

func newFrameReader(r io.Reader) *bufio.Reader { return bufio.NewReaderSize(r, headerSize+maxPayload) }

// close does not wait to say goodbye to a node that is not reading.
func (l *link) close() { l.conn.NetConn().Close() }

func (l *link) send(kind frameKind, payload []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.out = append(binary.BigEndian.AppendUint16(append(l.out[:0], byte(kind)), uint16(len(payload))), payload...)
	_, err := l.conn.Write(l.out)
	return err
}

func sendJSON[T ask | answer](l *link, kind frameKind, message T) error {
	payload, err := json.Marshal(message)
	if err != nil || len(payload) > maxPayload {
		return errors.Join(errProtocol, err)
	}
	return l.send(kind, payload)
}

// readFrame returns a payload that lasts until the next call. It takes a whole frame or
// nothing, so it can be called again after a deadline.
func readFrame(in *bufio.Reader) (frameKind, []byte, error) {
	frame, err := in.Peek(headerSize)
	if err == nil {
		size := int(binary.BigEndian.Uint16(frame[1:]))
		if size > maxPayload {
			return 0, nil, errProtocol
		}
		frame, err = in.Peek(headerSize + size)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF // only frameEnd ends data
	}
	if err != nil {
		return 0, nil, err
	}
	_, err = in.Discard(len(frame))
	return frameKind(frame[0]), frame[headerSize:], err
}
