package torportest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"torpor/internal/check"
	"torpor/internal/testenv"
)

// Process is one that the server started, or that such a one did.
type Process struct {
	PID  int
	Name string // its first 15 bytes, such as "qemu-system-x86"

	parent  int
	started string // tells it from a later one with its PID
}

// traces are what a server had when it was told to end.
type traces struct {
	processes []Process
	cgroups   []string
}

// readProcess returns false for one that has ended.
func readProcess(pid int) (Process, bool) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return Process{}, false
	}
	stat := string(data)
	open, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[end+1:])
	parent, _ := strconv.Atoi(fields[1])
	return Process{pid, stat[open+1 : end], parent, fields[19]}, fields[0] != "Z"
}

// Processes lists the running server's descendants.
func (s *Server) Processes() []Process {
	s.t.Helper()
	entries, err := os.ReadDir("/proc")
	check.OK(s.t, err)
	children := map[int][]Process{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, alive := readProcess(pid); alive {
				children[p.parent] = append(children[p.parent], p)
			}
		}
	}
	all := children[s.PID()]
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i].PID]...)
	}
	return all
}

func (s *Server) noteTraces() {
	s.t.Helper()
	s.traces.processes = s.Processes()
	listed, err := os.ReadFile(filepath.Join(s.Data, "run", "cgroups"))
	if err != nil {
		s.t.Errorf("the server's cgroups are unknown: %v", err)
	}
	s.traces.cgroups = append(s.traces.cgroups, strings.Fields(string(listed))...)
}

func (s *Server) awaitChildren() {
	s.t.Helper()
	for _, p := range s.traces.processes {
		testenv.Eventually(s.t, fmt.Sprintf("the server's process %d (%s) has ended", p.PID, p.Name), func() bool {
			now, alive := readProcess(p.PID)
			return !alive || now.started != p.started
		})
	}
}

func (s *Server) checkLeaks() {
	s.t.Helper()
	s.awaitChildren()
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(s.traces.cgroups))) {
		if _, err := os.Stat(dir); err == nil {
			s.t.Errorf("the server left the cgroup %s", dir)
		}
	}
	s.traces = traces{}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	check.OK(s.t, err)
	for mount := range strings.Lines(string(mounts)) {
		if strings.Contains(mount, s.Data+"/") {
			s.t.Errorf("the server left a mount: %s", mount)
		}
	}
}
