package agent

import (
	"bytes"
	"fmt"

	"torpor/runtime/guest/wire"
)

const (
	// maxLog is how much the host may fall behind before the older half is dropped.
	maxLog = 1 << 20
	// maxLine is where a longer line is broken.
	maxLine = 16 << 10
	// ownName begins the lines that init writes.
	ownName = "torpor"
)

// logBuffer holds the whole lines that the host has not confirmed. Places in the log count
// every byte since the boot.
type logBuffer struct {
	text []byte
	end  int64
}

func (b *logBuffer) start() int64 { return b.end - int64(len(b.text)) }

func (b *logBuffer) addLine(name string, line []byte) {
	if len(b.text)+len(line) > maxLog {
		dropped := bytes.LastIndexByte(b.text[:len(b.text)/2], '\n') + 1
		b.discard(b.start() + int64(dropped))
		b.addLine(ownName, fmt.Appendf(nil, "%d bytes of earlier output were dropped: they came faster than they were collected", dropped))
	}
	before := len(b.text)
	b.text = append(append(append(append(b.text, name...), ": "...), line...), '\n')
	b.end += int64(len(b.text) - before)
}

// add takes the whole lines of output, and returns the rest.
func (b *logBuffer) add(name string, output []byte) []byte {
	for {
		line, rest, whole := bytes.Cut(output, []byte("\n"))
		switch {
		case len(line) > maxLine:
			line, rest = output[:maxLine], output[maxLine:]
		case !whole:
			return output
		}
		b.addLine(name, line)
		output = rest
	}
}

// discard forgets what comes before a place.
func (b *logBuffer) discard(place int64) {
	if n := min(place, b.end) - b.start(); n > 0 {
		b.text = b.text[:copy(b.text, b.text[n:])]
	}
}

// from returns the next lines after a place.
func (b *logBuffer) from(place int64) wire.LogChunk {
	place = min(max(place, b.start()), b.end)
	text := b.text[place-b.start():]
	if len(text) > wire.Chunk {
		text = text[:bytes.LastIndexByte(text[:wire.Chunk], '\n')+1]
	}
	return wire.LogChunk{End: place + int64(len(text)), Text: string(text)}
}
