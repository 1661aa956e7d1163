package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cpuPeriod = 100_000 // µs, the kernel's default
	// How long the VMMs of a killed server may take to die.
	exitPatience = 10 * time.Second
)

// Cgroups holds the control groups of one server's VMMs, nested under the server's own.
type Cgroups struct {
	trees  []hierarchy
	record string
}

// OpenCgroups makes the group called name. It writes where that is in the file record, and
// first removes the groups listed there: a killed server may have run in another cgroup.
func OpenCgroups(name, record string) (*Cgroups, error) {
	c := &Cgroups{record: record}
	if err := c.open(name); err != nil {
		return nil, fmt.Errorf("make cgroups for the VMMs: %w (under systemd, set Delegate=yes; in a container, mount /sys/fs/cgroup writable)", err)
	}
	return c, nil
}

func (c *Cgroups) open(name string) error {
	if err := c.Close(); err != nil {
		return err
	}
	own, err := ownHierarchies()
	if err != nil {
		return err
	}
	var dirs strings.Builder
	for _, h := range own {
		fmt.Fprintln(&dirs, filepath.Join(h.dir, name))
	}
	if err := os.WriteFile(c.record, []byte(dirs.String()), 0o600); err != nil {
		return err
	}
	for _, h := range own {
		if err := h.delegate(); err != nil {
			return err
		}
		tree, err := h.child(name)
		if err != nil {
			return err
		}
		if err := tree.delegate(); err != nil {
			return err
		}
		c.trees = append(c.trees, tree)
		if err := tree.weigh(); err != nil {
			return err
		}
	}
	return nil
}

// weigh gives the VMMs together the CPU share of one thread per core, at the server's
// priority. By default they would share that of a single thread, and nice would not reach them.
func (h hierarchy) weigh() error {
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0) // 20 minus the nice value
	if err != nil {
		return err
	}
	return h.share(float64(runtime.NumCPU()) * math.Pow(1.25, float64(priority-20)))
}

// share gives the group, among its siblings, the claim on the CPUs of that many threads.
func (h hierarchy) share(threads float64) error {
	if !slices.Contains(h.controllers, "cpu") {
		return nil
	}
	if h.v2 {
		return h.write("cpu.weight", strconv.Itoa(min(int(100*threads), 10_000)))
	}
	return h.write("cpu.shares", strconv.Itoa(int(1024*threads))) // the kernel clamps this one
}

// Missing names the controllers that the server was not given, whose limits do not apply.
func (c *Cgroups) Missing() []string {
	return slices.DeleteFunc(slices.Clone(controllers), func(name string) bool {
		return slices.ContainsFunc(c.trees, func(h hierarchy) bool { return slices.Contains(h.controllers, name) })
	})
}

// Close removes every group. Their processes must have been killed.
func (c *Cgroups) Close() error {
	listed, err := os.ReadFile(c.record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for line := range strings.Lines(string(listed)) {
		dir, whole := strings.CutSuffix(line, "\n")
		if !whole {
			break
		}
		if err := removeGroup(dir); err != nil {
			return err
		}
	}
	return os.Remove(c.record)
}

func removeGroup(dir string) error {
	entries, _ := os.ReadDir(dir) // Rmdir reports what is wrong with it
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeGroup(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	// Version 1 has no event for a group's becoming empty.
	for deadline := time.Now().Add(exitPatience); ; time.Sleep(5 * time.Millisecond) {
		err := unix.Rmdir(dir)
		if err == nil || errors.Is(err, unix.ENOENT) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
		}
	}
}

// Cgroup limits one VMM.
type Cgroup struct{ trees []hierarchy }

// New makes a group whose processes may keep that many CPUs busy and have that many threads.
func (c *Cgroups) New(name string, cpus, threads int) (*Cgroup, error) {
	g := &Cgroup{}
	for _, parent := range c.trees {
		h, err := parent.child(name)
		if err != nil {
			return nil, errors.Join(err, g.Remove())
		}
		g.trees = append(g.trees, h)
	}
	cpu := g.limit("cpu", "cpu.cfs_quota_us", "cpu.max", int64(cpus)*cpuPeriod)
	if errors.Is(cpu, unix.EINVAL) {
		cpu = nil // version 1 refuses a quota above the server's own, which then applies
	}
	if err := errors.Join(cpu, g.limit("pids", "pids.max", "pids.max", int64(threads))); err != nil {
		return nil, errors.Join(err, g.Remove())
	}
	return g, nil
}

// Add moves a process into the group. It waits for an RCU grace period: keep it off the wake path.
func (g *Cgroup) Add(pid int) error {
	for _, h := range g.trees {
		if err := h.write("cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Favour lets the group run ahead of the server's other VMMs, or ends that.
func (g *Cgroup) Favour(on bool) {
	threads := 1.0
	if on {
		threads = 100
	}
	for _, h := range g.trees {
		_ = h.share(threads) // only speed depends on it, and the group may be gone
	}
}

// LimitMemory bounds the group's memory, page cache included.
func (g *Cgroup) LimitMemory(bytes int64) error {
	return g.limit("memory", "memory.limit_in_bytes", "memory.max", bytes)
}

func (g *Cgroup) limit(controller, fileV1, fileV2 string, value int64) error {
	for _, h := range g.trees {
		if !slices.Contains(h.controllers, controller) {
			continue
		}
		file := fileV1
		if h.v2 {
			file = fileV2
		}
		return h.write(file, strconv.FormatInt(value, 10))
	}
	return nil
}

// Remove deletes the group, once its process has ended.
func (g *Cgroup) Remove() error {
	var err error
	for _, h := range g.trees {
		err = errors.Join(err, removeGroup(h.dir))
	}
	return err
}
