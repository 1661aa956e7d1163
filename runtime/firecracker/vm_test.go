package firecracker_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"torpor/internal/check"
	"torpor/internal/testbin"
	"torpor/internal/vmtest"
	"torpor/overlay"
	"torpor/runtime"
	"torpor/runtime/guest"
	"torpor/runtime/kernel"
)

// What every VMM must do is tested in package runtime. This is what only Firecracker does.

func TestMain(m *testing.M) { vmtest.Main(m) }

const (
	memorySize = 128 << 20
	diskSize   = 32 << 20
)

func newHost(t *testing.T) *runtime.Host {
	if os.Getenv("TORPOR_VMM") != "firecracker" {
		t.Skip("this needs KVM and a Firecracker binary: make test-kvm runs it")
	}
	return vmtest.Host(t)
}

// app is a VM with busybox on its disk, and a file that is only in its memory.
type app struct {
	*runtime.VM
	t    *testing.T
	host *runtime.Host
	spec runtime.Spec
	sum  string
}

func newFile(t *testing.T, base io.ReaderAt, size int64) *overlay.File {
	file := check.Get(overlay.Create(filepath.Join(t.TempDir(), "file"), base, size))(t)
	t.Cleanup(func() { file.Close() })
	return file
}

func boot(t *testing.T, host *runtime.Host, hugePages bool) *app {
	root, image := t.TempDir(), filepath.Join(t.TempDir(), "disk")
	busybox := check.Get(os.ReadFile(check.Get(kernel.Load(testbin.Init(t)))(t).Busybox))(t)
	check.OK(t, os.WriteFile(filepath.Join(root, "busybox"), busybox, 0o755))
	check.OK(t, exec.Command("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", root, image, fmt.Sprint(diskSize>>20, "M")).Run())
	a := &app{t: t, host: host, spec: runtime.Spec{
		CPUs: 1, HugePages: hugePages, Memory: newFile(t, nil, memorySize),
		Disks: []*overlay.File{newFile(t, bytes.NewReader(check.Get(os.ReadFile(image))(t)), diskSize)},
	}}
	a.VM = check.Get(host.Boot(t.Context(), a.spec))(t)
	t.Cleanup(func() { a.Kill() })
	check.OK(t, a.Guest().Mount(t.Context(), guest.Layout{Roots: []guest.Root{{Name: "app"}}}))
	a.scribble()
	return a
}

func (a *app) sh(script string) string {
	a.t.Helper()
	var out bytes.Buffer
	status, err := a.Guest().Run(a.t.Context(), guest.Process{Argv: []string{"/busybox", "sh", "-ec", script}}, guest.Stdio{Out: &out, Err: &out})
	if err != nil || status != 0 {
		a.t.Errorf("%s: status %d, %v: %s", script, status, errors.Join(err, a.Err()), &out)
	}
	return out.String()
}

const checksum = "/busybox md5sum /dev/shm/data"

func (a *app) scribble() {
	a.sum = a.sh("/busybox dd if=/dev/urandom of=/dev/shm/data bs=64k count=16 2>/dev/null; " + checksum)
}

func (a *app) verify() {
	a.t.Helper()
	if got := a.sh(checksum); got != a.sum {
		a.t.Errorf("the guest's memory has %q, and had %q", got, a.sum)
	}
}

// sleep saves and ends the VM, and says how much of its memory was written.
func (a *app) sleep() (snap *runtime.Snapshot, written int64) {
	check.OK(a.t, a.Pause(a.t.Context()))
	snap = check.Get(a.Save(a.t.Context()))(a.t)
	a.Kill()
	check.OK(a.t, a.spec.Memory.PrepareSeal())
	frozen := check.Get(a.spec.Memory.Seal())(a.t)
	defer frozen.Release()
	return snap, frozen.NewBytes()
}

func (a *app) wake(snap *runtime.Snapshot) (err error) {
	vm, err := a.host.Restore(a.t.Context(), a.spec, snap)
	if err != nil {
		return err
	}
	a.VM = vm
	a.t.Cleanup(vm.Kill)
	return errors.Join(a.Resume(a.t.Context()), a.Refresh(a.t.Context()))
}

// copyOf is a new app whose memory is read from the source.
func (a *app) copyOf(t *testing.T, memory io.ReaderAt, streaming bool) *app {
	other := *a
	other.t, other.spec.Streaming = t, streaming
	other.spec.Memory = newFile(t, memory, memorySize)
	other.spec.Disks = []*overlay.File{newFile(t, a.spec.Disks[0], diskSize)}
	return &other
}

func (a *app) procFile(name string) string {
	return string(check.Get(os.ReadFile(fmt.Sprintf("/proc/%d/%s", a.PID(), name)))(a.t))
}

// flaky fails now and then.
type flaky struct {
	io.ReaderAt
	reads atomic.Int64
}

func (f *flaky) ReadAt(p []byte, off int64) (int, error) {
	if f.reads.Add(1)%30 == 3 {
		return 0, errors.New("the store is away")
	}
	return f.ReaderAt.ReadAt(p, off)
}

func TestFirecracker(t *testing.T) {
	a := boot(t, newHost(t), false)

	t.Run("is jailed", func(t *testing.T) {
		status := a.procFile("status")
		for _, want := range []string{`Uid:\t[1-9]`, `CapEff:\t0+\n`, `Seccomp:\t2`, `NoNewPrivs:\t1`} {
			if !regexp.MustCompile(want).MatchString(status) {
				t.Errorf("its status lacks %q:\n%s", want, status)
			}
		}
		for line := range strings.Lines(a.procFile("mounts")) {
			if path := strings.Fields(line)[1]; path != "/" && path != "/vm" && !strings.HasPrefix(path, "/boot/") {
				t.Errorf("it sees the mount %s", line)
			}
		}
	})

	snap, first := a.sleep()
	for round := range 4 {
		a.spec.Streaming = round%2 == 0
		check.OK(t, a.wake(snap))
		if mapped := strings.Contains(a.procFile("maps"), "/vm/memory"); mapped == a.spec.Streaming {
			t.Errorf("streaming is %v, and so is mapped", mapped)
		}
		a.verify()
		a.Served()
		// A checkpoint's Diff clears the record of dirty pages, and the sleep's must add to it.
		a.scribble()
		check.OK(t, a.Pause(t.Context()))
		check.Get(a.Save(t.Context()))(t)
		check.OK(t, a.Resume(t.Context()))
		a.verify()
		var written int64
		snap, written = a.sleep()
		t.Logf("sleep %d wrote %d KiB, and the first %d", round+2, written>>10, first>>10)
		if written > first/3 {
			t.Error("that is more than the dirty pages")
		}
	}
	if len(snap.Hot) == 0 {
		t.Error("no working set was recorded")
	}

	t.Run("restores one seed several times at once", func(t *testing.T) {
		var group errgroup.Group
		for _, other := range []*app{
			a.copyOf(t, a.spec.Memory, false), a.copyOf(t, a.spec.Memory, true), a.copyOf(t, &flaky{ReaderAt: a.spec.Memory}, true),
		} {
			group.Go(func() error {
				err := other.wake(snap)
				if err == nil {
					other.verify()
					other.scribble()
					other.verify()
				}
				return err
			})
		}
		check.OK(t, group.Wait())
	})

	t.Run("says why a damaged state does not load", func(t *testing.T) {
		damaged := *snap
		damaged.State = snap.State[:len(snap.State)/2]
		if err := a.copyOf(t, a.spec.Memory, true).wake(&damaged); err == nil || !strings.Contains(err.Error(), "snapshot") {
			t.Errorf("got %v", err)
		}
	})
}

func TestFirecracker_WithHugePages(t *testing.T) {
	host := newHost(t)
	_, err := host.Boot(t.Context(), runtime.Spec{CPUs: 1, HugePages: true, Memory: newFile(t, nil, 1<<40)})
	if err == nil || !strings.Contains(err.Error(), "vm.nr_hugepages") {
		t.Errorf("with too few huge pages: got %v", err)
	}
	var free int
	check.Get(fmt.Sscan(string(check.Get(os.ReadFile("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"))(t)), &free))(t)
	if free<<21 < memorySize {
		t.Skip("this machine has too few huge pages reserved (sysctl vm.nr_hugepages)")
	}
	a := boot(t, host, true)
	a.spec.HugePages = false // the snapshot knows
	for range 2 {
		snap, _ := a.sleep()
		check.OK(t, a.wake(snap))
		a.verify()
		a.scribble()
		if maps := a.procFile("maps"); !strings.Contains(maps, "anon_hugepage") {
			t.Errorf("no huge pages are mapped:\n%s", maps)
		}
	}
}
