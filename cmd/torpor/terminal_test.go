package main

import (
	"fmt"
	"strings"
	"testing"

	"torpor/internal/check"
)

func TestGuestsCanColourATerminalButNotSteerIt(t *testing.T) {
	var shown strings.Builder
	fmt.Fprint(tamed{&shown}, "\x1b[31mré\x1b[0m\t\x1b[2J\x1b]52;c;eA==\a\u009b2J\n")
	check.Equal(t, "what is shown", shown.String(), "\x1b[31mré\x1b[0m\t]52;c;eA==2J\n")
}
