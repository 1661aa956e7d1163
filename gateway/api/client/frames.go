package client

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"
)

// ExecProtocol is what an exec's connection is upgraded to. Each frame on it is a Channel, a
// 32-bit big-endian length, and that many bytes.
const ExecProtocol = "torpor-exec"

const maxFrame = 64 << 10

// Channel says what a frame holds.
type Channel byte

// The channels of an exec.
const (
	Stdin   Channel = iota // an empty frame is the end of input
	Stdout                 // an empty frame only tests the connection
	Stderr                 //
	Window                 // rows and columns, 16 bits each
	Exit                   // the status, one byte; the last frame
	Failure                // a message; the last frame
)

// Frames reads and writes an exec's connection. Several goroutines may write.
type Frames struct {
	r       io.Reader
	w       io.Writer
	writing sync.Mutex
	payload [maxFrame]byte
}

// NewFrames wraps the two halves of a connection.
func NewFrames(r io.Reader, w io.Writer) *Frames { return &Frames{r: r, w: w} }

// Read returns the next frame, whose payload is valid until the next call.
func (f *Frames) Read() (Channel, []byte, error) {
	var head [5]byte
	if _, err := io.ReadFull(f.r, head[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > maxFrame {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxFrame)
	}
	_, err := io.ReadFull(f.r, f.payload[:size])
	return Channel(head[0]), f.payload[:size], err
}

// Send writes one frame, cut to the limit.
func (f *Frames) Send(channel Channel, payload []byte) error {
	payload = payload[:min(len(payload), maxFrame)]
	frame := binary.BigEndian.AppendUint32([]byte{byte(channel)}, uint32(len(payload)))
	f.writing.Lock()
	defer f.writing.Unlock()
	_, err := f.w.Write(append(frame, payload...))
	return err
}

// Writer sends what is written to it on one channel.
func (f *Frames) Writer(channel Channel) io.Writer { return channelWriter{f, channel} }

type channelWriter struct {
	frames  *Frames
	channel Channel
}

func (w channelWriter) Write(p []byte) (n int, err error) {
	for part := range slices.Chunk(p, maxFrame) {
		if err := w.frames.Send(w.channel, part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}
