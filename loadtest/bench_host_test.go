//go:build bench

package loadtest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/check"
)

// dropPageCache evicts the server's own files, and no other.
func (r *rig) dropPageCache() {
	r.t.Helper()
	check.OK(r.t, filepath.WalkDir(r.Data, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case path == filepath.Join(r.Data, "run"): // mounts, whose cache ends with the server
			return fs.SkipDir
		case err == nil && entry.Type().IsRegular():
			err = evict(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
}

func evict(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)) // dirty pages would stay
}

// memory sums fields of a process's status or smaps_rollup, in bytes.
func memory(t *testing.T, pid int, file string, fields ...string) (total float64) {
	t.Helper()
	text := string(check.Get(os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)))(t))
	for _, field := range fields {
		_, rest, found := strings.Cut(text, "\n"+field+":")
		if !found {
			t.Fatalf("%s has no %s", file, field)
		}
		total += 1024 * check.Get(strconv.ParseFloat(strings.Fields(rest)[0], 64))(t)
	}
	return total
}

// pids lists the descendants of the server whose names start with any of the prefixes.
func (r *rig) pids(prefixes ...string) (pids []int) {
	for _, p := range r.Processes() {
		for _, prefix := range prefixes {
			if strings.HasPrefix(p.Name, prefix) {
				pids = append(pids, p.PID)
			}
		}
	}
	return pids
}

// cpuTime is that of the server and its living descendants.
func (r *rig) cpuTime() (total time.Duration) {
	r.t.Helper()
	for _, pid := range append(r.pids(""), r.PID()) {
		var used unix.Timespec
		const schedulerClock = 2 // a process's clock is named as in clock_getcpuclockid(3)
		if unix.ClockGettime(int32(^pid<<3|schedulerClock), &used) == nil {
			total += time.Duration(used.Nano())
		}
	}
	return total
}

func descriptors(t *testing.T, pid int) int {
	t.Helper()
	return len(check.Get(os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)))(t))
}
