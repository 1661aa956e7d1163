// Package wire is the protocol between the host and a guest's init.
//
// A call is one TCP connection to ControlPort: a Request frame, frames of data in either
// direction, then a Reply frame. The host cancels a call by closing its connection.
package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
)

// The ports on which init listens.
const (
	WakePort    = 1
	ControlPort = 2
)

// Kind says what a frame holds.
type Kind byte

const (
	KindRequest Kind = iota + 1 // a Request
	KindReply                   // a Reply, which ends the call
	KindData                    // input or output; empty, it is the end of the input
	KindStderr                  // a command's error output
	KindCredit                  // the guest has used one frame of input
	KindResize                  // a WindowSize
	KindPorts                   // the Ports that are open now
	KindLog                     // a LogChunk from the guest, or the host's receipt for one
)

const (
	// MaxFrame bounds a frame's payload.
	MaxFrame = 4 << 20
	// Chunk is the most data that a sender puts in one frame.
	Chunk = 128 << 10
	// Window is how many frames of input the host may send ahead of their credits. The guest can
	// always take that many, so it sees a cancellation even while a command ignores its input.
	Window = 4

	headerSize = 5 // the kind, then the payload's length
)

// ReadFrame reads one frame. The payload is in buf, if it fits.
func ReadFrame(r io.Reader, buf []byte) (Kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	kind, size := Kind(header[0]), binary.BigEndian.Uint32(header[1:])
	if kind < KindRequest || kind > KindLog || size > MaxFrame {
		return 0, nil, fmt.Errorf("%w: a frame of kind %d and %d bytes", ErrMalformed, kind, size)
	}
	buf = slices.Grow(buf[:0], int(size))[:size]
	if _, err := io.ReadFull(r, buf); err != nil {
		return 0, nil, err
	}
	return kind, buf, nil
}

// Sender writes frames, from any number of goroutines.
type Sender struct {
	mu sync.Mutex // keeps frames whole
	w  io.Writer
}

// NewSender returns a Sender that writes to w.
func NewSender(w io.Writer) *Sender { return &Sender{w: w} }

// Send writes one frame.
func (s *Sender) Send(kind Kind, payload []byte) error {
	if len(payload) > MaxFrame {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", len(payload), MaxFrame)
	}
	frame := net.Buffers{binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(payload))), payload}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := frame.WriteTo(s.w)
	return err
}

// Stream returns a writer whose bytes are sent as frames of one kind.
func (s *Sender) Stream(kind Kind) io.Writer { return stream{s, kind} }

type stream struct {
	sender *Sender
	kind   Kind
}

func (s stream) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, Chunk) {
		if err := s.sender.Send(s.kind, chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}
