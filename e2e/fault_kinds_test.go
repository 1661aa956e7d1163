package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/failpoint"
	"torpor/internal/s3test"
	"torpor/internal/torportest"
)

// faultAction is what is being done to an app when a fault strikes. It may fail.
type faultAction struct {
	name   string
	points []failpoint.Point // that it passes
	boots  bool
	run    func(r *faultRig, victim string) error
}

func faultActions() []faultAction {
	sleep := []failpoint.Point{failpoint.SleepSaved, failpoint.SleepFlushed, failpoint.SleepMarked, failpoint.WakeUnmarked, failpoint.WakeResumed}
	store := []failpoint.Point{failpoint.CopySealed, failpoint.CopyLinked, failpoint.UploadStored, failpoint.UploadRecorded}
	release := []failpoint.Point{failpoint.CopyLinked, failpoint.ReleaseStopped, failpoint.ReleaseReady, failpoint.ReleaseCommitted}
	return []faultAction{
		{"pause", sleep, false, sleepAndWake(app.Paused)},
		{"hibernate", sleep, false, sleepAndWake(app.Hibernated)},
		{"archive", slices.Concat(store, []failpoint.Point{failpoint.ArchiveCommitted, failpoint.WakeUnmarked}), false, sleepAndWake(app.Archived)},
		{"checkpoint", store, false, (*faultRig).checkpoint},
		{"fork", []failpoint.Point{failpoint.CopySealed, failpoint.CopyLinked, failpoint.ForkCommitted}, false, (*faultRig).fork},
		{"release", release, true, (*faultRig).release},
	}
}

func sleepAndWake(to app.State) func(*faultRig, string) error {
	return func(r *faultRig, victim string) error {
		_, err := r.api.Sleep(r.t.Context(), victim, to)
		if err == nil {
			_, err = r.api.Wake(r.t.Context(), victim)
		}
		return err
	}
}

func (r *faultRig) checkpoint(victim string) error {
	c, err := r.api.Checkpoint(r.t.Context(), victim)
	if err == nil {
		time.Sleep(20 * time.Millisecond) // either order is right, but the upload should mostly come first
		_, err = r.api.DeleteCheckpoint(r.t.Context(), victim, c.ID)
	}
	return err
}

func (r *faultRig) fork(victim string) error {
	_, err := r.api.Fork(r.t.Context(), victim, r.forkName())
	return err
}

// release deploys the app whose journal is on a volume. The other keeps its root disk through a change of variables.
func (r *faultRig) release(victim string) error {
	args := []string{"env", "set", victim, "ROUND=" + r.forkName()}
	if victim == onVolume {
		args = []string{"deploy", r.template, "--name", victim, "--env", "ROUND=" + r.forkName()}
	}
	if output, err := r.s.Command(args...).CombinedOutput(); err != nil {
		return errors.New(string(output))
	}
	return nil
}

// faultKind is one thing that goes wrong. Where there is no heal, the server must recover by itself.
type faultKind struct {
	name         string
	strike, heal func(*faultRig)
	// lasts is how long it is before heal, if the action does not end first.
	lasts                    time.Duration
	losesMemory, losesVisits bool
}

func localFaults() []faultKind {
	return []faultKind{
		{name: "kill the server", strike: func(r *faultRig) { r.s.Kill() }, heal: func(r *faultRig) { r.restart = true }, losesMemory: true, losesVisits: true},
		{name: "kill the VMMs", strike: func(r *faultRig) { signalChildren(r.s, syscall.SIGKILL, "qemu", "firecracker") }, losesMemory: true, losesVisits: true},
		{name: "kill Redis", strike: func(r *faultRig) { signalChildren(r.s, syscall.SIGKILL, "redis") }},
		{name: "fill the disk", strike: func(r *faultRig) { r.disk.fill(r.t) }, heal: func(r *faultRig) { r.disk.free(r.t) }, lasts: 2 * time.Second, losesVisits: true},
		{name: "damage a snapshot", strike: func(r *faultRig) { r.damage = true }, losesMemory: true},
	}
}

func storeFaults() (kinds []faultKind) {
	names := []string{"fail the store", "stall the store", "lose the store's answers"}
	for i, fault := range []s3test.Fault{s3test.Fail, s3test.Stall, s3test.LoseAnswer} {
		kinds = append(kinds, faultKind{
			name: names[i], lasts: time.Second,
			strike: func(r *faultRig) { r.store.Inject(s3test.Always(fault)) },
			heal:   func(r *faultRig) { r.store.Inject(nil) },
		})
	}
	return kinds
}

// signalChildren signals those of the server's own processes whose names start with one of these.
func signalChildren(s *torportest.Server, signal syscall.Signal, names ...string) (pids []int) {
	for _, p := range s.Processes() {
		if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(p.Name, name) }) {
			_ = syscall.Kill(p.PID, signal) // it may just have ended
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// newestMark returns the mark of the app that last went to sleep.
func newestMark(s *torportest.Server) (newest string) {
	var written time.Time
	marks, _ := filepath.Glob(filepath.Join(s.Data, "apps", "*", "*", "mark"))
	for _, mark := range marks {
		if info, err := os.Stat(mark); err == nil && info.ModTime().After(written) {
			newest, written = mark, info.ModTime()
		}
	}
	return newest
}

// damageSnapshot hibernates an app, and spoils its mark or its memory's files.
func (r *faultRig) damageSnapshot(victim string, how int) {
	sleepTo(r.t, r.s, victim, app.Hibernated)
	mark := newestMark(r.s)
	memory := filepath.Join(filepath.Dir(mark), app.MemoryFile)
	data, err := os.ReadFile(mark)
	check.OK(r.t, err)
	at := how / 5 % len(data)
	switch how % 5 {
	case 0:
		data[min(at, 4096)] ^= 1 // its end may be what is left of a longer one
		check.OK(r.t, os.WriteFile(mark, data, 0o600))
	case 1:
		check.OK(r.t, os.Truncate(mark, int64(at/2)))
	case 2:
		check.OK(r.t, os.Remove(mark))
	case 3:
		check.OK(r.t, os.RemoveAll(memory))
	case 4:
		files, _ := filepath.Glob(filepath.Join(memory, "*"))
		for _, file := range files {
			check.OK(r.t, os.Truncate(file, 100))
		}
	}
}
