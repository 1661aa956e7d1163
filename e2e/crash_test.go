package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/failpoint"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

func TestCrashes(t *testing.T) {
	t.Parallel()
	s := torportest.New(t)
	points := watchPoints(t, s)
	s.Start()
	s.Deploy("a", torportest.Template(t, ""))
	expectBoot := func(name, because string) {
		t.Helper()
		if res := s.Expect(name, "/", "1"); res.Wake() != app.FromBoot {
			t.Fatalf("%s woke from %q", name, res.Wake())
		}
		if events := eventsOf(s, name, "snapshot-unusable"); len(events) == 0 || !strings.Contains(events[len(events)-1].Message, because) {
			t.Errorf("the events %v do not say %q", events, because)
		}
	}

	t.Log("a file that was not synced outlives a damaged snapshot")
	s.Expect("a", "/", "1")
	s.Put("a", "/files/app/unsynced?nosync", "kept")
	s.Run("sleep", "a")
	marks, _ := filepath.Glob(filepath.Join(s.Data, "apps", "*", "*", "mark"))
	if len(marks) != 1 {
		t.Fatalf("the marks are %v", marks)
	}
	mark, err := os.ReadFile(marks[0])
	if err != nil {
		t.Fatal(err)
	}
	mark[len(mark)/2] ^= 1
	if err := os.WriteFile(marks[0], mark, 0o600); err != nil {
		t.Fatal(err)
	}
	expectBoot("a", "damaged")
	s.Expect("a", "/files/app/unsynced", "kept")

	t.Log("kill -9 costs sleeping apps nothing, and running ones only their memory")
	for _, state := range []string{"paused", "hibernated"} {
		s.Run("fork", "a", state)
		s.Expect(state, "/", "2")
		s.Run("sleep", state, "--to", state)
	}
	s.Put("a", "/files/app/synced", "acknowledged")
	s.Kill()
	s.Start()
	s.Expect("paused", "/", "3")
	s.Expect("hibernated", "/", "3")
	expectBoot("a", "not put to sleep")
	s.Expect("a", "/files/app/synced", "acknowledged")

	t.Log("the death of a paused app's VMM costs it nothing, and a running one boots")
	s.Run("sleep", "paused", "--to", "paused")
	s.Run("sleep", "hibernated")
	signalChildren(s, syscall.SIGKILL, "qemu", "firecracker")
	s.AwaitState("a", app.Failed)
	s.AwaitState("paused", app.Hibernated)
	s.Expect("paused", "/", "4")
	expectBoot("a", "not put to sleep")

	t.Log("nor does the death of a VMM that was about to resume")
	for i, state := range []app.State{app.Paused, app.Hibernated} {
		s.Run("sleep", "a")
		s.Run("wake", "paused")
		sleepTo(t, s, "paused", state)
		points.arm(failpoint.WakeUnmarked)
		woken := make(chan error)
		go func() { woken <- s.Command("wake", "paused").Run() }()
		waiting := <-points.reached
		for _, pid := range signalChildren(s, syscall.SIGKILL, "qemu", "firecracker") {
			testenv.Eventually(t, "the VMM is reaped", func() bool { return syscall.Kill(pid, 0) != nil })
		}
		waiting.Close()
		check.OK(t, <-woken)
		s.Expect("paused", "/", strconv.Itoa(5+i))
	}

	t.Log("SIGTERM keeps a running app's memory")
	s.Run("wake", "a")
	s.Restart()
	s.Expect("a", "/", "2")
}

func TestMemoryBudget_IdleAppsMakeRoom(t *testing.T) {
	t.Parallel()
	s := torportest.Start(t, "--memory-budget", "400MiB") // two VMs
	s.Deploy("a", torportest.Template(t, ""))
	names := []string{"a", "b", "c", "d"}
	for _, name := range names[1:] {
		s.Run("create", name, "--from", "a")
	}
	for _, count := range []string{"1", "2"} {
		for _, name := range names {
			if s.Expect(name, "/", count); vmmsOf(s) > 2 {
				t.Fatalf("%d VMs run", vmmsOf(s))
			}
		}
	}
	// A running guest may be passed over as busy, so the order is certain only among paused ones.
	for _, name := range names {
		s.Run("sleep", name)
	}
	for _, name := range []string{"c", "d", "a"} {
		s.Get(name, "/")
		s.Run("sleep", name, "--to", "paused")
	}
	if c, d := s.Status("c").State, s.Status("d").State; c != app.Hibernated || d != app.Paused {
		t.Errorf("the app idle longest is %s, and the next %s", c, d)
	}

	s.Put("c", "/files/run/torpor/awake?nosync", "")
	s.Get("d", "/")
	if s.Get("a", "/"); s.Status("c").State != app.Running {
		t.Error("an app that holds itself awake had to make room")
	}
	s.Run("sleep", "c")

	for _, name := range names[:2] {
		res, err := s.HTTP().Get(s.URL(name, "/slow/5m"))
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
	}
	if res := s.Do("GET", "c", "/", ""); res.Status != 503 || res.Header.Get("Retry-After") == "" || !strings.Contains(s.Status("c").Error, "--memory-budget") {
		t.Errorf("with no room it answered %d %v, and is %+v", res.Status, res.Header, s.Status("c"))
	}
}
