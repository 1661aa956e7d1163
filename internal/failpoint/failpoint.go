// Package failpoint labels the moments between the durable steps of a change, so that a test
// can make a fault strike at exactly one. It is in the program that ships, so that is what is tested.
package failpoint

import (
	"fmt"
	"io"
	"net"
	"os"
)

// Variable names a unix socket. A server that has it set connects there at each point, sends the
// point's name, and waits until the connection is closed.
const Variable = "TORPOR_TEST_FAILPOINTS"

// Point is one such moment, named for the step before it.
type Point string

// The points.
const (
	SleepSaved       Point = "sleep-saved"
	SleepFlushed     Point = "sleep-flushed"
	SleepMarked      Point = "sleep-marked"
	WakeUnmarked     Point = "wake-unmarked"
	WakeResumed      Point = "wake-resumed"
	CopySealed       Point = "copy-sealed"
	CopyLinked       Point = "copy-linked"
	ForkCommitted    Point = "fork-committed"
	UploadStored     Point = "upload-stored"
	UploadRecorded   Point = "upload-recorded"
	ArchiveCommitted Point = "archive-committed"
	ReleaseStopped   Point = "release-stopped"
	ReleaseReady     Point = "release-ready"
	ReleaseCommitted Point = "release-committed"
)

var socket = os.Getenv(Variable)

// Reach does nothing outside tests.
func Reach(p Point) {
	if socket == "" {
		return
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return // the test is not listening just now
	}
	defer conn.Close()
	fmt.Fprintln(conn, p)
	_, _ = io.Copy(io.Discard, conn) // any end will do
}
