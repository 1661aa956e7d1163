package agent

import (
	"io"
	"net"

	"torpor/runtime/guest/wire"
)

// session is one call. Reading it gives the call's input.
type session struct {
	conn *net.TCPConn
	out  *wire.Sender

	// onFrame, if set before listen, takes the host's frames that are not input.
	onFrame func(kind wire.Kind, payload []byte)
	// gone is closed when the host has hung up. It is nil until listen.
	gone chan struct{}

	input  chan []byte
	unread []byte
	ended  bool
}

func newSession(conn *net.TCPConn) *session {
	return &session{conn: conn, out: wire.NewSender(conn)}
}

// listen starts reading what the host sends after its request.
func (s *session) listen() {
	s.gone, s.input = make(chan struct{}), make(chan []byte, wire.Window)
	go func() {
		defer close(s.gone)
		// At most Window frames are in use, so the buffer after them is free.
		var buffers [wire.Window + 1][]byte
		for next := 0; ; {
			kind, payload, err := wire.ReadFrame(s.conn, buffers[next])
			if err != nil {
				return
			}
			if kind == wire.KindData {
				buffers[next], next = payload, (next+1)%len(buffers)
				s.input <- payload
			} else if s.onFrame != nil {
				s.onFrame(kind, payload)
			}
		}
	}()
}

func (s *session) Read(p []byte) (int, error) {
	if len(s.unread) == 0 && !s.ended {
		select {
		case s.unread = <-s.input:
			s.ended = len(s.unread) == 0
		case <-s.gone:
			return 0, io.ErrUnexpectedEOF
		}
	}
	if s.ended {
		return 0, io.EOF
	}
	n := copy(p, s.unread)
	if s.unread = s.unread[n:]; len(s.unread) == 0 {
		return n, s.out.Send(wire.KindCredit, nil)
	}
	return n, nil
}

// finish sends the reply.
func (s *session) finish(reply *wire.Reply, err error) {
	if err != nil {
		reply.Error = err.Error()
	}
	// Closing while the host still sends would reset the connection, and lose the reply.
	if s.out.Send(wire.KindReply, wire.Marshal(reply)) == nil && s.gone != nil {
		<-s.gone
	}
}
