//go:build bench

package e2e

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testbin"
	"torpor/internal/torportest"
)

// powerState tells the test inside the machine how many records have been acknowledged so far.
const powerState = "TORPOR_TEST_ACKNOWLEDGED"

// The server runs in an emulated machine, which is killed with whatever its page cache held.
func TestFaultsOfPowerLoseNoRecord(t *testing.T) {
	if acked := os.Getenv(powerState); acked != "" {
		n, err := strconv.Atoi(acked)
		check.OK(t, err)
		writeUntilThePowerFails(t, n)
		return
	}
	t.Parallel()
	cuts := soakSetting(t, "CUTS", 0)
	if cuts == 0 {
		t.Skip("it is part of `make soak`")
	}
	rng, dir := rand.New(rand.NewPCG(uint64(soakSetting(t, "SEED", 1)), 2)), t.TempDir()
	env := append(os.Environ(), "OUTER_DISK="+filepath.Join(dir, "disk"), "OUTER_PIDFILE="+filepath.Join(dir, "pid"),
		"TORPOR_BIN="+testbin.Torpor(t), "TORPOR_INIT="+testbin.Init(t), "TORPOR_TEST_APP="+testbin.App(t),
		"TORPOR_TEST_ISOLATED=") // the machine has no network, but needs a loopback of its own
	self, err := os.Executable()
	check.OK(t, err)
	acked := 0
	for range cuts + 1 { // the last start checks the last cut
		machine := exec.Command("../scripts/outer-vm", self, "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=0")
		machine.Env = append(env, fmt.Sprint(powerState, "=", acked))
		acked = cutPower(t, machine, filepath.Join(dir, "pid"), acked+1+rng.IntN(6), time.Duration(rng.IntN(3000))*time.Millisecond)
	}
	t.Logf("%d cuts; %d records acknowledged, none lost or doubled", cuts, acked)
}

// cutPower runs the machine until a moment after that many records, and returns how many it acknowledged.
func cutPower(t *testing.T, machine *exec.Cmd, pidFile string, records int, moment time.Duration) (acked int) {
	output, err := machine.StdoutPipe()
	check.OK(t, err)
	machine.Stderr = machine.Stdout
	check.OK(t, machine.Start())
	var transcript strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		fmt.Fprintln(&transcript, lines.Text())
		if _, err := fmt.Sscanf(lines.Text(), "acknowledged %d.", &acked); err == nil && acked == records {
			text, err := os.ReadFile(pidFile)
			check.OK(t, err)
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			check.OK(t, err)
			defer time.AfterFunc(moment, func() { _ = syscall.Kill(pid, syscall.SIGKILL) }).Stop()
		}
	}
	if _ = machine.Wait(); acked < records || strings.Contains(transcript.String(), "_test.go:") {
		t.Fatalf("the machine printed:\n%s", &transcript)
	}
	t.Log("the power was cut after record", acked)
	return acked
}

func writeUntilThePowerFails(t *testing.T, acked int) {
	s := torportest.New(t)
	s.Data = filepath.Join(os.TempDir(), "data")
	s.Start()
	// A record that was written but not acknowledged is not sent again, so the file says what is next.
	j := &journal{app: "a", path: "/files/app/journal"}
	if acked == 0 {
		s.Deploy("a", torportest.Template(t, neverIdle+"[health]\ntimeout = \"30m\"\n"))
		s.Run("create", sleeper, "--from", "a")
		s.Expect(sleeper, "/", "1")
		s.Run("sleep", sleeper)
	} else {
		if res := s.Get(sleeper, "/"); res.Wake() != string(app.Hibernated) || res.Body == "1" {
			t.Fatalf("an app that was asleep woke from %q, and counts %s", res.Wake(), res.Body)
		}
		s.Run("sleep", sleeper)
		j.sent = len(strings.Fields(s.Get(j.app, j.path).Body))
		for n := range max(acked, j.sent) {
			j.acked = append(j.acked, n+1)
		}
		j.check(t, s)
	}
	for {
		check.OK(t, j.write(s))
		for acked < j.sent {
			acked++
			fmt.Printf("acknowledged %d.\n", acked)
		}
		switch j.sent % 4 {
		case 0:
			s.Run("checkpoint", j.app)
		case 1:
			sleepTo(t, s, j.app, app.Hibernated)
		case 2:
			sleepTo(t, s, j.app, app.Archived)
		}
	}
}
