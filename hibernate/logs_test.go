package hibernate

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestLog_IsBoundedAndKeepsTheNewestLines(t *testing.T) {
	log, line := &appLog{path: filepath.Join(t.TempDir(), "log")}, strings.Repeat("x", 64<<10)
	const lines = 3 * logFileLimit / (64 << 10)
	for i := range lines {
		fmt.Fprintln(log, line, i)
	}
	text, err := log.read(nil)
	if err != nil || len(text) > 2*logFileLimit || len(text) < logFileLimit/2 || !bytes.HasSuffix(text, fmt.Appendln(nil, "", lines-1)) {
		t.Fatalf("the log has %d bytes: %v", len(text), err)
	}
}

func TestLastLines(t *testing.T) {
	for n, want := range []string{"a\nb\nc\n", "c\n", "b\nc\n", "a\nb\nc\n", "a\nb\nc\n"} {
		if got := string(lastLines([]byte("a\nb\nc\n"), n)); got != want {
			t.Errorf("the last %d lines are %q", n, got)
		}
	}
	if got := lastLines(nil, 3); len(got) != 0 {
		t.Errorf("an empty log gave %q", got)
	}
}

func TestConsole_LabelsWholeLines(t *testing.T) {
	var out strings.Builder
	c := &console{out: &out, label: "cron"}
	fmt.Fprint(c, "one\r\ntw")
	fmt.Fprint(c, "o\nthree")
	if c.flush(); out.String() != "cron: one\ncron: two\ncron: three\n" {
		t.Fatalf("the log is %q", out.String())
	}
}
