package state

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"torpor/app"
)

func TestTheFirstNodeFormatIsReadAndANewerOneRefused(t *testing.T) {
	data, err := os.ReadFile("testdata/node-1.json")
	if err != nil {
		t.Fatal(err)
	}
	want := Node{Format: 1, Name: "a", Address: "10.0.0.1:7000", Serving: true, Draining: true, MemoryBudget: app.GiB, MemoryFree: 512 * app.MiB}
	if got, err := decodeNode(data); got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := decodeNode(bytes.Replace(data, []byte(`"format":1`), []byte(`"format":2`), 1)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}
