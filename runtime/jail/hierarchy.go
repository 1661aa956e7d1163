package jail

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

var controllers = []string{"memory", "cpu", "pids"}

// serverLeaf is where cgroup v2 makes the server go: a group that shares out resources
// among its children may hold no process itself.
const serverLeaf = "torpor-server"

// hierarchy is a cgroup in one mounted tree. Version 1 has a tree for each controller or few,
// version 2 has one, and a machine may have both.
type hierarchy struct {
	dir         string
	v2          bool
	controllers []string
}

// ownHierarchies finds the server's cgroup in each tree that has a controller of use.
func ownHierarchies() ([]hierarchy, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	groups, err := self.Cgroups()
	if err != nil {
		return nil, err
	}
	mounts, err := self.MountInfo()
	if err != nil {
		return nil, err
	}
	return locate(groups, mounts), nil
}

func locate(groups []procfs.Cgroup, mounts []*procfs.MountInfo) []hierarchy {
	var found []hierarchy
	for _, group := range groups {
		for _, m := range mounts {
			below, err := filepath.Rel(m.Root, group.Path)
			if err != nil || !filepath.IsLocal(below) {
				continue
			}
			h := hierarchy{dir: filepath.Join(m.MountPoint, below), v2: group.HierarchyID == 0}
			var offered []string
			switch {
			case h.v2 && m.FSType == "cgroup2":
				h.dir = strings.TrimSuffix(h.dir, "/"+serverLeaf)
				offered = readFields(h.dir, "cgroup.controllers")
			case m.FSType == "cgroup" && len(group.Controllers) > 0:
				if _, mounted := m.SuperOptions[group.Controllers[0]]; mounted {
					offered = group.Controllers
				}
			}
			h.controllers = slices.DeleteFunc(slices.Clone(controllers), func(c string) bool { return !slices.Contains(offered, c) })
			if len(h.controllers) > 0 {
				found = append(found, h)
				break
			}
		}
	}
	return found
}

func (h hierarchy) child(name string) (hierarchy, error) {
	h.dir = filepath.Join(h.dir, name)
	return h, os.MkdirAll(h.dir, 0o755)
}

// delegate lets the group's children have limits.
func (h hierarchy) delegate() error {
	if !h.v2 {
		return nil
	}
	var err error
	for range 10 { // a process may fork while the others are moved
		err = h.write("cgroup.subtree_control", "+"+strings.Join(h.controllers, " +"))
		if !errors.Is(err, unix.EBUSY) {
			break
		}
		leaf, err := h.child(serverLeaf)
		if err != nil {
			return err
		}
		for _, pid := range readFields(h.dir, "cgroup.procs") {
			if err := leaf.write("cgroup.procs", pid); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return err
}

func (h hierarchy) write(file, value string) error {
	return os.WriteFile(filepath.Join(h.dir, file), []byte(value), 0o644)
}

// readFields returns the words of a cgroup's file: none if the group is gone.
func readFields(dir, file string) []string {
	data, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.Fields(string(data))
}
