package runtime_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/vmtest"
	"torpor/runtime"
)

// awkwardDir is too long for a socket's path, and has characters that option lists dislike.
func awkwardDir(t *testing.T) string {
	return filepath.Join(t.TempDir(), "my data, "+strings.Repeat("x", 120), "run")
}

func gone(pid int) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return true
	}
	stat, err := proc.Stat()
	return err != nil || stat.State == "Z"
}

func checkRemoved(t *testing.T, dir string, cgroups []string) {
	t.Helper()
	if len(cgroups) == 0 {
		t.Error("the VMM was in no cgroup")
	}
	for _, group := range cgroups {
		if _, err := os.Stat(filepath.Dir(group)); err == nil {
			t.Errorf("%s is left", filepath.Dir(group))
		}
	}
	for _, m := range check.Get(procfs.GetMounts())(t) {
		if strings.Contains(m.MountPoint, t.Name()) {
			t.Errorf("%s is still mounted", m.MountPoint)
		}
	}
	if left, _ := filepath.Glob(filepath.Join(dir, "*", "*")); len(left) > 0 {
		t.Errorf("%s are left", left)
	}
}

func descriptors(t *testing.T) int { return len(check.Get(os.ReadDir("/proc/self/fd"))(t)) }

func children(t *testing.T) (pids string) {
	for _, list := range check.Get(filepath.Glob("/proc/self/task/*/children"))(t) {
		data, _ := os.ReadFile(list) // the thread may have ended
		pids += string(data)
	}
	return pids
}

// vmms lists the VMMs that this process has started.
func vmms(t *testing.T, host *runtime.Host) (pids []int) {
	for child := range strings.FieldsSeq(children(t)) {
		if name, _ := os.ReadFile("/proc/" + child + "/comm"); strings.HasPrefix(string(name), host.Identity().VMM) {
			pids = append(pids, check.Get(strconv.Atoi(child))(t))
		}
	}
	return pids
}

func TestCloseLeavesNothing(t *testing.T) {
	cfg, spec := vmtest.Config(t), newSpec(t, 128*mib)
	cfg.Dir = awkwardDir(t)
	host := vmtest.Open(t, cfg)
	_, err := runtime.NewHost(t.Context(), cfg)
	check.ErrorSays(t, err, "another server is using")

	vm := boot(t, host, spec)
	snap := save(t, vm)
	vm.Kill()
	if !gone(vm.PID()) {
		t.Error("Kill returned before the VMM was gone")
	}
	check.OK(t, host.Close())

	// The first Host has opened what a process keeps for good, and the files' layers.
	before := descriptors(t)
	host = vmtest.Open(t, cfg)
	for range 3 {
		vm = restore(t, host, spec, snap)
		snap = save(t, vm)
		vm.Kill()
	}
	vm = restore(t, host, spec, snap)
	cgroups := cgroupDirs(t, vm.PID())
	check.OK(t, host.Close())

	if !gone(vm.PID()) || vm.Err() == nil {
		t.Error("Close left a VM running")
	}
	checkRemoved(t, cfg.Dir, cgroups)
	testenv.Eventually(t, "no process is left", func() bool { return children(t) == "" })
	testenv.Eventually(t, "no descriptor is left", func() bool { return descriptors(t) <= before })
	_, err = host.Restore(t.Context(), spec, snap)
	check.ErrorSays(t, err, "stopping")
}

const doomedDir = "TORPOR_TEST_DOOMED_DIR"

func TestAKilledServerTakesItsVMsAlong(t *testing.T) {
	cfg := vmtest.Config(t)
	if cfg.Dir = os.Getenv(doomedDir); cfg.Dir != "" { // this is the server
		fmt.Println(boot(t, vmtest.Open(t, cfg), newSpec(t, 128*mib)).PID())
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}

	cfg.Dir = awkwardDir(t)
	server := exec.Command(check.Get(os.Executable())(t), "-test.run=^"+t.Name()+"$")
	server.Env = append(os.Environ(), doomedDir+"="+cfg.Dir, "TMPDIR="+t.TempDir(), "TORPOR_INIT="+cfg.Init)
	defer check.Get(server.StdinPipe())(t).Close()
	out := bufio.NewReader(check.Get(server.StdoutPipe())(t))
	check.OK(t, server.Start())
	var pid int
	if _, err := fmt.Fscanln(out, &pid); err != nil {
		rest, _ := out.ReadString(0)
		t.Fatalf("the server started no VM: %s", rest)
	}
	cgroups := cgroupDirs(t, pid)
	check.OK(t, server.Process.Kill())
	check.ErrorSays(t, server.Wait(), "killed")
	testenv.Eventually(t, "the VMM is dead", func() bool { return gone(pid) })

	check.OK(t, vmtest.Open(t, cfg).Close())
	checkRemoved(t, cfg.Dir, cgroups)
}

func TestAMissingVMMIsNamedWithItsFix(t *testing.T) {
	cfg := vmtest.Config(t)
	t.Setenv("PATH", t.TempDir())
	cfg.VMM = "qemu"
	_, err := runtime.NewHost(t.Context(), cfg)
	check.ErrorSays(t, err, "apt-get install qemu-system-x86")
	cfg.VMM = "xen"
	_, err = runtime.NewHost(t.Context(), cfg)
	check.ErrorSays(t, err, "use auto, firecracker or qemu")
	if _, err := os.Stat(cfg.Dir); err == nil {
		t.Errorf("%s was made", cfg.Dir)
	}
}
