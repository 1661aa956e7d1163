package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// workGroup holds every process but init.
	workGroup = cgroupRoot + "/work"
)

// cgroups gives each child a group, by which it can be killed with all that it started. Only
// the number of processes is limited: accounting for memory would slow every wake.
type cgroups struct {
	limit int // of processes in one group

	mu       sync.Mutex
	made     int
	released []cgroup // those that still had processes when they were released
}

// cgroup is a group's directory.
type cgroup string

func newCgroups() (*cgroups, error) {
	text, err := os.ReadFile("/proc/sys/kernel/threads-max")
	if err != nil {
		return nil, err
	}
	threads, err := strconv.Atoi(strings.TrimSpace(string(text)))
	// A fork bomb must leave room for an exec, and all of them for init's own threads: Go
	// exits when it cannot make one.
	return &cgroups{limit: threads * 5 / 8}, errors.Join(err,
		writeSetting(cgroupRoot+"/cgroup.subtree_control", "+pids"),
		os.Mkdir(workGroup, 0o755),
		writeSetting(workGroup+"/pids.max", strconv.Itoa(threads*3/4)),
		writeSetting(workGroup+"/cgroup.subtree_control", "+pids"),
	)
}

func (g *cgroups) make() (cgroup, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.made++
	dir := fmt.Sprintf("%s/%d", workGroup, g.made)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	return cgroup(dir), writeSetting(dir+"/pids.max", strconv.Itoa(g.limit))
}

// release removes a group, or has a later call do that if it is not yet empty.
func (g *cgroups) release(group cgroup) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.released = slices.DeleteFunc(append(g.released, group), func(c cgroup) bool { return !errors.Is(unix.Rmdir(string(c)), unix.EBUSY) })
}

// drain waits until the group is empty, or until the deadline.
func (c cgroup) drain(deadline time.Time) {
	for readCounter(string(c)+"/cgroup.events", "populated") != 0 && time.Now().Before(deadline) {
		time.Sleep(5 * time.Millisecond)
	}
}

// kill ends the group's processes. It does not wait for ever, since one may be stuck on a disk.
func (c cgroup) kill() {
	_ = writeSetting(string(c)+"/cgroup.kill", "1") // it fails only if the group is gone
	c.drain(time.Now().Add(10 * time.Second))
}

// readCounter returns a value from one of the kernel's files of "name value" lines, or 0.
func readCounter(path, name string) uint64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+name+" ")
	digits, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseUint(digits, 10, 64)
	return value
}
