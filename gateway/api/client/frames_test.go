package client

import (
	"bytes"
	"testing"
)

func FuzzFramesReadBackAsTheyWereSent(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x02hi\x04\x00\x00\x00\x01\x07"))
	f.Add([]byte("\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		var again bytes.Buffer
		frames := NewFrames(bytes.NewReader(wire), &again)
		for channel, payload, err := frames.Read(); err == nil; channel, payload, err = frames.Read() {
			if err := frames.Send(channel, payload); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.HasPrefix(wire, again.Bytes()) {
			t.Errorf("read %q out of %q", again.Bytes(), wire)
		}
	})
}

func TestLargeWritesAreSplitIntoFrames(t *testing.T) {
	var wire bytes.Buffer
	frames, sent := NewFrames(&wire, &wire), bytes.Repeat([]byte("0123456789"), maxFrame/4)
	if _, err := frames.Writer(Stderr).Write(sent); err != nil {
		t.Fatal(err)
	}
	var got []byte
	for channel, payload, err := frames.Read(); err == nil && channel == Stderr; channel, payload, err = frames.Read() {
		got = append(got, payload...)
	}
	if !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes of %d", len(got), len(sent))
	}
}
