package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"
)

func roundTrips[M any, P interface {
	*M
	Message
}](t *testing.T) {
	t.Helper()
	random := rand.New(rand.NewSource(1))
	for range 100 {
		value, _ := quick.Value(reflect.TypeFor[M](), random)
		sent, received := value.Interface().(M), new(M)
		data := Marshal(P(&sent))
		// Printed, a nil list and an empty one are the same.
		if err := Unmarshal(data, P(received)); err != nil || fmt.Sprintf("%+v", sent) != fmt.Sprintf("%+v", *received) {
			t.Fatalf("sent %+v, received %+v, %v", sent, *received, err)
		}
		if Unmarshal(data[:random.Intn(len(data))], P(new(M))) == nil {
			t.Fatalf("part of %+v was accepted", sent)
		}
	}
}

func TestEveryFieldCrossesTheWire(t *testing.T) {
	roundTrips[Request](t)
	roundTrips[Reply](t)
	roundTrips[LogChunk](t)
	roundTrips[Ports](t)
}

// Snapshots hold running inits, so changing these bytes needs a new guest.Protocol.
func TestTheEncodingIsFixed(t *testing.T) {
	request := Request{Op: OpRun, Process: Process{Argv: []string{"ls"}, User: "u"}, Port: 80, TTY: true}
	if got := hex.EncodeToString(Marshal(&request)); got != "0e0000000002046c730000027500000000a001000002000000" {
		t.Error(got)
	}
}

func TestAnOversizedFrameIsRefusedBeforeItIsRead(t *testing.T) {
	if _, _, err := ReadFrame(bytes.NewReader([]byte{byte(KindData), 0xff, 0xff, 0xff, 0xff}), nil); !errors.Is(err, ErrMalformed) {
		t.Error(err)
	}
}

func FuzzReadFrame(f *testing.F) {
	for _, m := range []Message{&Reply{Error: "no", Paths: []string{"/a"}}, &Request{Op: OpStop}, &LogChunk{End: 3, Text: "a:\n"}} {
		var frame bytes.Buffer
		if err := NewSender(&frame).Send(KindReply, Marshal(m)); err != nil {
			f.Fatal(err)
		}
		f.Add(frame.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		kind, payload, err := ReadFrame(bytes.NewReader(data), nil)
		if err != nil {
			return
		}
		var again bytes.Buffer
		if err := NewSender(&again).Send(kind, payload); err != nil || !bytes.HasPrefix(data, again.Bytes()) {
			t.Fatalf("the frame changed: %v", err)
		}
		for _, m := range []Message{new(Reply), new(Request), new(LogChunk), new(Ports), new(WindowSize)} {
			if Unmarshal(payload, m) == nil && len(Marshal(m)) > len(payload) {
				t.Fatalf("%d bytes became %+v", len(payload), m)
			}
		}
	})
}
