package runtime_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/testbin"
	"torpor/internal/vmtest"
	"torpor/overlay"
	"torpor/runtime"
	"torpor/runtime/guest"
	"torpor/runtime/kernel"
)

func TestMain(m *testing.M) { vmtest.Main(m) }

const (
	mib      = 1 << 20
	diskSize = 32 * mib
)

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func newFile(t testing.TB, size int64) *overlay.File {
	t.Helper()
	file := check.Get(overlay.Create(filepath.Join(t.TempDir(), "file"), nil, size))(t)
	t.Cleanup(func() { file.Close() })
	return file
}

// busyboxDisk is a root disk that holds only busybox.
func busyboxDisk(t testing.TB) *overlay.File {
	t.Helper()
	tree, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	busybox := check.Get(os.ReadFile(check.Get(kernel.Load(testbin.Init(t)))(t).Busybox))(t)
	check.OK(t, os.WriteFile(filepath.Join(tree, "busybox"), busybox, 0o755))
	if out, err := exec.Command("mkfs.ext4", "-q", "-b4096", "-d", tree, image, "32M").CombinedOutput(); err != nil {
		t.Fatalf("mkfs.ext4: %v: %s", err, out)
	}
	disk := newFile(t, diskSize)
	check.Get(disk.WriteAt(check.Get(os.ReadFile(image))(t), 0))(t)
	return disk
}

func newSpec(t testing.TB, memory int64) runtime.Spec {
	t.Helper()
	return runtime.Spec{Name: "test", CPUs: 1, Memory: newFile(t, memory), Disks: []*overlay.File{busyboxDisk(t)}}
}

// copyOf gives a saved VM's files to another VM.
func copyOf(t testing.TB, spec runtime.Spec) runtime.Spec {
	t.Helper()
	clone := func(file *overlay.File) *overlay.File {
		check.OK(t, file.PrepareSeal())
		frozen, dir := check.Get(file.Seal())(t), filepath.Join(t.TempDir(), "copy")
		defer frozen.Release()
		check.OK(t, frozen.Link(dir))
		file = check.Get(overlay.Open(dir, nil))(t)
		t.Cleanup(func() { file.Close() })
		return file
	}
	twin := runtime.Spec{Name: "copy", CPUs: spec.CPUs, Memory: clone(spec.Memory)}
	for _, disk := range spec.Disks {
		twin.Disks = append(twin.Disks, clone(disk))
	}
	return twin
}

func boot(t testing.TB, host *runtime.Host, spec runtime.Spec) *runtime.VM {
	t.Helper()
	return mounted(t, check.Get(host.Boot(patient(t), spec))(t))
}

func mounted(t testing.TB, vm *runtime.VM) *runtime.VM {
	t.Helper()
	t.Cleanup(vm.Kill)
	check.OK(t, vm.Guest().Mount(patient(t), guest.Layout{Roots: []guest.Root{{Name: "app"}}}))
	return vm
}

// save pauses a VM, and returns its snapshot as it would come back from storage.
func save(t testing.TB, vm *runtime.VM) *runtime.Snapshot {
	t.Helper()
	check.OK(t, vm.Pause(patient(t)))
	var stored runtime.Snapshot
	check.OK(t, json.Unmarshal(check.Get(json.Marshal(check.Get(vm.Save(patient(t)))(t)))(t), &stored))
	return &stored
}

func wake(ctx context.Context, host *runtime.Host, spec runtime.Spec, snap *runtime.Snapshot) (*runtime.VM, error) {
	vm, err := host.Restore(ctx, spec, snap)
	if err != nil {
		return nil, err
	}
	if err = vm.Resume(ctx); err == nil {
		err = vm.Refresh(ctx)
	}
	if err != nil {
		vm.Kill()
		return nil, err
	}
	return vm, nil
}

func restore(t testing.TB, host *runtime.Host, spec runtime.Spec, snap *runtime.Snapshot) *runtime.VM {
	t.Helper()
	vm := check.Get(wake(patient(t), host, spec, snap))(t)
	t.Cleanup(vm.Kill)
	return vm
}

func shell(script string) guest.Process {
	return guest.Process{Name: "test", Root: "app", Dir: "/", Argv: []string{"/busybox", "sh", "-ec", script}}
}

// run returns the output of a script in the guest.
func run(t testing.TB, vm *runtime.VM, script string) string {
	t.Helper()
	var out, complaints bytes.Buffer
	exit, err := vm.Guest().Run(patient(t), shell(script), guest.Stdio{Out: &out, Err: &complaints})
	if err != nil || exit != 0 {
		t.Fatalf("%s: exit %d, %v: %s", script, exit, err, &complaints)
	}
	return strings.TrimSpace(out.String())
}

func wantOutput(t testing.TB, vm *runtime.VM, script, want string) {
	t.Helper()
	if got := run(t, vm, script); got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}
