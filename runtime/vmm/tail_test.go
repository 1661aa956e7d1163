package vmm

import (
	"fmt"
	"strings"
	"testing"
)

func TestTailKeepsTheLastLinesAsPlainText(t *testing.T) {
	var tail Tail
	fmt.Fprint(&tail, strings.Repeat("x", 1<<20))
	for i := range 100 {
		fmt.Fprintf(&tail, "\x1b[2Jline %d\r\n", i)
	}
	lines := strings.Split(tail.String(), "\n")
	if len(lines) != tailLines || lines[tailLines-1] != "[2Jline 99" || len(tail.last) > tailBytes {
		t.Errorf("kept %d bytes: %q", len(tail.last), lines)
	}
}
