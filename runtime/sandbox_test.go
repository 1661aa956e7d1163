package runtime_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"torpor/internal/check"
	"torpor/runtime"
)

func readProc(t testing.TB, pid int, name string) string {
	t.Helper()
	return strings.TrimSpace(string(check.Get(os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)))(t)))
}

func statusField(t testing.TB, pid int, name string) string {
	t.Helper()
	_, rest, _ := strings.Cut(readProc(t, pid, "status"), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.Join(strings.Fields(value), " ")
}

// cgroupDirs lists the groups that a Host made for a process.
func cgroupDirs(t testing.TB, pid int) (dirs []string) {
	t.Helper()
	for _, group := range check.Get(check.Get(procfs.NewProc(pid))(t).Cgroups())(t) {
		if strings.HasPrefix(filepath.Base(group.Path), "vm-") {
			dirs = append(dirs, filepath.Join("/sys/fs/cgroup", strings.Join(group.Controllers, ","), group.Path))
		}
	}
	return dirs
}

// checkConfined reads the kernel's account of a VMM's sandbox.
func checkConfined(t *testing.T, vm, other *runtime.VM) {
	pid := vm.PID()
	uids := statusField(t, pid, "Uid")
	if slices.Contains(strings.Fields(uids), "0") || uids == statusField(t, other.PID(), "Uid") {
		t.Errorf("the VMM's uids, %s, are root's or another VMM's", uids)
	}
	for field, want := range map[string]string{"Gid": uids, "Groups": "", "CapPrm": "0000000000000000", "NoNewPrivs": "1", "Seccomp": "2"} {
		if got := statusField(t, pid, field); got != want {
			t.Errorf("%s is %q, want %q", field, got, want)
		}
	}
	for _, kind := range []string{"mnt", "pid", "ipc", "net"} {
		namespace := func(pid int) string { return check.Get(os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind)))(t) }
		if own := namespace(pid); own == namespace(os.Getpid()) || own == namespace(other.PID()) {
			t.Errorf("the VMM shares its %s namespace", kind)
		}
	}
	for _, path := range []string{"etc/passwd", "proc/1", "home", "var", "run/torpor"} {
		if _, err := os.Lstat(fmt.Sprintf("/proc/%d/root/%s", pid, path)); err == nil {
			t.Errorf("the VMM can see /%s", path)
		}
	}
	for _, m := range check.Get(procfs.GetProcMounts(pid))(t) {
		if _, writable := m.Options["rw"]; strings.HasPrefix(m.FSType, "fuse") {
			if m.Root == "/" {
				t.Errorf("the VMM can see the whole front end at %s", m.MountPoint)
			}
		} else if writable && m.MountPoint != "/" {
			t.Errorf("%s is writable", m.MountPoint)
		}
	}
	if strings.Contains(readProc(t, pid, "environ"), "PATH="+os.Getenv("PATH")) {
		t.Error("the VMM has the server's environment")
	}

	limits := 0
	for _, dir := range cgroupDirs(t, pid) {
		for _, file := range []string{"memory.max", "memory.limit_in_bytes", "cpu.max", "cpu.cfs_quota_us", "pids.max"} {
			if data, err := os.ReadFile(filepath.Join(dir, file)); err == nil {
				limits++
				if n, _ := strconv.Atoi(strings.Fields(string(data))[0]); n <= 0 || n > 1024*mib {
					t.Errorf("%s is %s", file, data)
				}
			}
		}
	}
	if limits != 3 {
		t.Errorf("the VMM has %d limits, want memory, CPU and threads", limits)
	}
}
