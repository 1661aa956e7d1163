//go:build bench

package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

// footprint is what a server holds.
type footprint struct {
	memory, disk           app.Size
	descriptors, processes int
}

func footprintOf(t *testing.T, s *torportest.Server, name string) footprint {
	t.Helper()
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID()))
	check.OK(t, err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	check.OK(t, err)
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	kib, err := strconv.Atoi(strings.Fields(rest)[0])
	check.OK(t, err)
	return footprint{app.Size(kib) * app.KiB, app.Size(s.Status(name).DiskBytes), len(descriptors), len(s.Processes())}
}

func TestFaultsAsideManyWakesLeaveMemoryAndDescriptorsFlat(t *testing.T) {
	t.Parallel()
	wakes := soakSetting(t, "WAKES", 0)
	if wakes == 0 {
		t.Skip("it is part of `make soak`")
	}
	s := torportest.Start(t)
	s.Deploy("a", torportest.Template(t, neverIdle))
	j := &journal{app: "a", path: "/files/app/journal"}
	var early, late footprint
	for i := 1; i <= wakes; i++ {
		s.Expect("a", "/", strconv.Itoa(i))
		check.OK(t, j.write(s))
		to := app.Hibernated
		if i%4 == 1 {
			to = app.Paused
		}
		if sleepTo(t, s, "a", to); i == wakes/10*2 {
			early = footprintOf(t, s, "a")
		}
	}
	j.check(t, s)
	sleepTo(t, s, "a", app.Hibernated)
	defer func() { t.Logf("%d wakes: %+v after a fifth of them, %+v at the end", wakes, early, late) }()
	// The slack is for a pool of VMMs that is being refilled, and for the collector's timing.
	testenv.Eventually(t, "the server holds no more than it did", func() bool {
		late = footprintOf(t, s, "a")
		return late.descriptors <= early.descriptors+24 && late.processes <= early.processes+2 && late.memory <= early.memory*3/2+16*app.MiB
	})
	if limit := app.Size(s.Status("a").MemoryBytes) + 64*app.MiB; late.disk > limit {
		t.Errorf("the app takes %s of disk, which is over %s", late.disk, limit)
	}
}
