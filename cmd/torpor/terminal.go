package main

import (
	"io"
	"os"
	"regexp"

	"golang.org/x/term"
)

// steering matches the control characters but for tab and the line ends, with any sequence that one begins.
var steering = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x{9f}]`)

// tamed is a terminal that text from guests can colour, but not otherwise steer.
type tamed struct{ io.Writer }

// tame leaves a file or a pipe as it is.
func tame(f *os.File) io.Writer {
	if !term.IsTerminal(int(f.Fd())) {
		return f
	}
	return tamed{f}
}

func (t tamed) Write(p []byte) (int, error) {
	_, err := t.Writer.Write(steering.ReplaceAllFunc(p, func(sequence []byte) []byte {
		if sequence[len(sequence)-1] == 'm' {
			return sequence
		}
		return nil
	}))
	return len(p), err
}
