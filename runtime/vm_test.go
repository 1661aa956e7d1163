package runtime_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/vmtest"
	"torpor/overlay"
	"torpor/runtime"
	"torpor/runtime/guest"
	"torpor/runtime/kernel"
	"torpor/runtime/vmm"
)

func contents(t testing.TB, file *overlay.File) []byte {
	t.Helper()
	data := make([]byte, file.Size())
	check.Get(file.ReadAt(data, 0))(t)
	return data
}

// differences lists the offsets at which two memories differ.
func differences(a, b []byte) (offsets []int) {
	for page := 0; page < len(a); page += overlay.BlockSize {
		end := page + overlay.BlockSize
		for i := page; i < end && !bytes.Equal(a[i:end], b[i:end]); i++ {
			if a[i] != b[i] {
				offsets = append(offsets, i)
			}
		}
	}
	return offsets
}

// One boot serves all of these: each restores a copy of its snapshot.
func TestSnapshot(t *testing.T) {
	host, seed := vmtest.Host(t), newSpec(t, 128*mib)
	const digest = "md5sum /dev/shm/noise /noise"
	first := boot(t, host, seed)
	want := run(t, first, "head -c 2000000 /dev/urandom >/dev/shm/noise; head -c 500000 /dev/urandom >/noise; "+digest)
	_, err := first.Save(patient(t))
	check.ErrorSays(t, err, "only a paused VM")
	snap := save(t, first)
	first.Kill()

	t.Run("memory and disk survive sleep after sleep", func(t *testing.T) {
		spec, snap := copyOf(t, seed), snap
		for i := range 4 {
			vm := restore(t, host, spec, snap)
			wantOutput(t, vm, "echo >>/dev/shm/count; wc -l </dev/shm/count", fmt.Sprint(i+1))
			snap = save(t, vm)
			vm.Kill()
		}
		// A copy has nothing in the host's page cache, and the guest is made to drop its own.
		wantOutput(t, restore(t, host, copyOf(t, spec), snap), "sync; echo 1 >/proc/sys/vm/drop_caches; "+digest, want)
	})

	t.Run("a saved guest goes on, and its snapshot stays behind", func(t *testing.T) {
		spec := copyOf(t, seed)
		vm := restore(t, host, spec, snap)
		run(t, vm, "echo before >/dev/shm/mark")
		check.OK(t, vm.Writeback())
		save(t, vm)
		again, twin := save(t, vm), copyOf(t, spec)
		vm.Reclaim()
		for range 20 {
			check.OK(t, vm.Resume(patient(t)))
			save(t, vm)
		}
		check.OK(t, vm.Resume(patient(t)))
		wantOutput(t, vm, "echo after >>/dev/shm/mark; cat /dev/shm/mark", "before\nafter")
		wantOutput(t, restore(t, host, twin, again), "cat /dev/shm/mark", "before")
	})

	// standingBy saves a guest that runs this command for each connection.
	standingBy := func(t *testing.T, command string, ready func(*runtime.VM)) (*runtime.VM, runtime.Spec, *runtime.Snapshot) {
		spec := copyOf(t, seed)
		vm := restore(t, host, spec, snap)
		check.OK(t, vm.Guest().Start(patient(t), shell("exec /busybox nc -ll -p 80 -e /busybox "+command)))
		check.OK(t, vm.Guest().WaitPort(patient(t), "test", 80))
		for { // on a crowded machine StandBy may give up
			vm.StandBy(patient(t), 80)
			ready(vm)
			if snap := save(t, vm); len(snap.Connections) == 2 {
				return vm, spec, snap
			}
			check.OK(t, vm.Resume(patient(t)))
		}
	}

	t.Run("connections made before a sleep go on in the guest and in its copy", func(t *testing.T) {
		vm, spec, snap := standingBy(t, "cat", (*runtime.VM).AwaitQuiet)
		twin := restore(t, host, copyOf(t, spec), snap)
		check.OK(t, vm.Resume(patient(t)))
		check.OK(t, vm.Refresh(patient(t)))
		for _, vm := range []*runtime.VM{vm, twin} {
			conn, sent, got := vm.Standing(80), make([]byte, 2*mib), make([]byte, 2*mib)
			if conn == nil {
				t.Fatal("no connection is standing")
			}
			check.Get(rand.Read(sent))(t)
			check.OK(t, conn.SetDeadline(time.Now().Add(5*time.Minute)))
			go func() { _, _ = conn.Write(sent) }() // a failure shows in the read
			if check.Get(io.ReadFull(conn, got))(t); !bytes.Equal(got, sent) {
				t.Error("the echo differs")
			}
			conn.Close()
		}
	})

	t.Run("a connection on which the app spoke first is reset", func(t *testing.T) {
		_, spec, snap := standingBy(t, "sh -c 'echo hello; touch /spoke; cat; touch /ended'", func(vm *runtime.VM) {
			run(t, vm, "until [ -e /spoke ]; do sleep 0.01; done")
		})
		vm := restore(t, host, copyOf(t, spec), snap)
		if vm.Standing(80) != nil {
			t.Error("it was handed over")
		}
		run(t, vm, "until [ -e /ended ]; do sleep 0.01; done")
	})

	t.Run("more restores at once than the pool holds are all separate", func(t *testing.T) {
		specs := make([]runtime.Spec, 10)
		for i := range specs {
			specs[i] = copyOf(t, seed)
		}
		vms, ctx := make([]*runtime.VM, len(specs)), patient(t)
		var wakes errgroup.Group
		for i, spec := range specs {
			wakes.Go(func() (err error) {
				if vms[i], err = wake(ctx, host, spec, snap); err == nil {
					t.Cleanup(vms[i].Kill)
				}
				return err
			})
		}
		check.OK(t, wakes.Wait())
		for i, vm := range vms {
			wantOutput(t, vm, fmt.Sprintf("echo %d >>/dev/shm/who; cat /dev/shm/who", i), fmt.Sprint(i))
		}
	})

	t.Run("files are unchanged until the guest is resumed", func(t *testing.T) {
		spec := copyOf(t, seed)
		vm := check.Get(host.Restore(patient(t), spec, snap))(t)
		check.OK(t, vm.Writeback())
		vm.Kill()
		if !bytes.Equal(contents(t, spec.Disks[0]), contents(t, seed.Disks[0])) {
			t.Error("a restore changed the disk")
		}
		// KVM itself fills in the few words that it shares with the guest, such as its clock's,
		// at every load. Where memory is mapped shared, they reach the file.
		allowed := 0
		if id := host.Identity(); id.VMM == "qemu" && id.Accel == "kvm" {
			allowed = 32
		}
		if changed := differences(contents(t, spec.Memory), contents(t, seed.Memory)); len(changed) > allowed {
			t.Fatalf("a restore changed %d bytes of memory, from %#x", len(changed), changed[0])
		} else if len(changed) > 0 {
			t.Logf("KVM wrote the bytes at %#x", changed)
			wantOutput(t, restore(t, host, spec, snap), digest, want)
		}
	})

	t.Run("a wake records the memory that it used", func(t *testing.T) {
		spec := copyOf(t, seed)
		vm := restore(t, host, spec, snap)
		vm.Served()
		next := save(t, vm)
		if len(next.Hot) == 0 {
			t.Error("no memory is recorded")
		}
		vm.Kill()
		wantOutput(t, restore(t, host, copyOf(t, spec), next), digest, want)
	})

	t.Run("a mismatch is named before the restore", func(t *testing.T) {
		for words, change := range map[string]func(*runtime.Snapshot){
			"format 2":       func(s *runtime.Snapshot) { s.Format = 2 },
			"made by other":  func(s *runtime.Snapshot) { s.Identity.VMM = "other" },
			"(otherwise)":    func(s *runtime.Snapshot) { s.Identity.Accel = "otherwise" },
			"version 0.1":    func(s *runtime.Snapshot) { s.Identity.Version = "0.1" },
			"other features": func(s *runtime.Snapshot) { s.Identity.CPU = "0" },
			"clock runs at":  func(s *runtime.Snapshot) { s.ClockKHz += 100_000 },
			"protocol 99":    func(s *runtime.Snapshot) { s.Protocol = 99 },
			"no device":      func(s *runtime.Snapshot) { s.State = nil },
			"has 3 CPUs":     func(s *runtime.Snapshot) { s.CPUs = 3 },
		} {
			changed := *snap
			change(&changed)
			_, err := host.Restore(patient(t), seed, &changed)
			check.ErrorSays(t, err, words)
		}
		older := *snap
		older.Kernel = "5.10.0"
		check.OK(t, host.Check(&older))
	})

	t.Run("damaged device state is an error", func(t *testing.T) {
		damaged := *snap
		damaged.State = snap.State[:len(snap.State)/2]
		_, err := host.Restore(patient(t), copyOf(t, seed), &damaged)
		if !errors.Is(err, runtime.ErrSnapshot) {
			t.Errorf("the restore gave %v", err)
		}
	})

	t.Run("pooled VMMs that die under a restore are not held against the snapshot", func(t *testing.T) {
		var pooled []int
		testenv.Eventually(t, "a VMM is pooled", func() bool { pooled = vmms(t, host); return len(pooled) > 0 })
		signal := func(signal syscall.Signal) {
			for _, pid := range pooled {
				_ = syscall.Kill(pid, signal) // the pool may have ended it
			}
		}
		spec := copyOf(t, seed)
		signal(syscall.SIGSTOP)
		time.AfterFunc(300*time.Millisecond, func() { signal(syscall.SIGKILL) })
		wantOutput(t, restore(t, host, spec, snap), digest, want)
	})

	t.Run("a caller that has given up does not cost the guest its life", func(t *testing.T) {
		vm := restore(t, host, copyOf(t, seed), snap)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := vm.Pause(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("Pause gave %v", err)
		}
		wantOutput(t, vm, "echo alive", "alive")
	})

	t.Run("a panic ends the VM, and is shown", func(t *testing.T) {
		var console vmm.Tail
		spec := copyOf(t, seed)
		spec.Console = &console
		vm := restore(t, host, spec, snap)
		check.OK(t, vm.Err())
		go func() { _, _ = vm.Guest().Run(t.Context(), shell("echo c >/proc/sysrq-trigger"), guest.Stdio{}) }()
		select {
		case <-vm.Done():
		case <-patient(t).Done():
			t.Fatal("the VM is still there")
		}
		check.ErrorSays(t, vm.Err(), "Kernel Offset")
		if !strings.Contains(console.String(), "Kernel Offset") {
			t.Errorf("the console has %q", &console)
		}
	})

	t.Run("the VMM is confined", func(t *testing.T) {
		checkConfined(t, restore(t, host, copyOf(t, seed), snap), restore(t, host, copyOf(t, seed), snap))
	})
}

func TestTheLargestShapeKeepsItsDisksInOrderThroughASleep(t *testing.T) {
	host, spec := vmtest.Host(t), newSpec(t, 4096*mib)
	spec.CPUs = 2
	want := ""
	for i := 1; i < runtime.MaxDisks; i++ {
		disk := newFile(t, mib)
		check.Get(disk.WriteAt(fmt.Appendf(nil, "%02d", i), 0))(t)
		spec.Disks, want = append(spec.Disks, disk), want+fmt.Sprintf("%02d", i)
	}
	vm := boot(t, host, spec)
	snap := save(t, vm)
	vm.Kill()
	vm = restore(t, host, spec, snap)
	wantOutput(t, vm, "nproc", "2")
	run(t, vm, "mkdir /d; mount -t devtmpfs d /d")
	wantOutput(t, vm, "for disk in /d/vd[b-p]; do head -c2 $disk; done", want)

	run(t, vm, "printf XY | dd of=/d/vdb conv=fsync")
	if got := contents(t, spec.Disks[1])[:2]; string(got) != "XY" {
		t.Errorf("after the guest's flush, its disk holds %q", got)
	}
	if host.Identity().VMM == "qemu" { // Firecracker has no discard
		run(t, vm, "blkdiscard /d/vdc")
		if got := contents(t, spec.Disks[2])[:2]; string(got) != "\x00\x00" {
			t.Errorf("after the guest's discard, its disk holds %q", got)
		}
	}

	spec.Disks = append(spec.Disks, spec.Disks[1])
	_, err := host.Boot(patient(t), spec)
	check.ErrorSays(t, err, "16 disks, not 17")
}

func TestAQuickBootSeesItsOwnDisksAndRandomness(t *testing.T) {
	host := vmtest.Host(t)
	const script = "cat /sys/block/vda/size /proc/sys/kernel/random/boot_id"
	var said []string
	// The first may leave the blank, the second starts from it, and the third finds it damaged.
	for i := range int64(3) {
		spec := newSpec(t, 120*mib)
		check.OK(t, spec.Disks[0].Grow(diskSize+i*mib))
		if i == 2 {
			check.OK(t, os.Truncate(host.BlankPath(spec), 10*mib))
		}
		vm := mounted(t, check.Get(host.BootQuickly(patient(t), spec))(t))
		sectors, id, _ := strings.Cut(run(t, vm, script), "\n")
		check.Equal(t, "the disk's sectors", sectors, fmt.Sprint((diskSize+i*mib)/512))
		if slices.Contains(said, id) {
			t.Errorf("two guests have the boot id %s", id)
		}
		said = append(said, id)
		snap := save(t, vm)
		vm.Kill()
		wantOutput(t, restore(t, host, copyOf(t, spec), snap), script, sectors+"\n"+id)
	}
}

func TestABootThatFailsSaysWhy(t *testing.T) {
	cfg := vmtest.Config(t)
	host := vmtest.Open(t, cfg)
	_, err := host.Boot(patient(t), newSpec(t, 16*mib))
	check.ErrorSays(t, err, "at least 80 MiB")

	if host.Identity().Accel == "kvm" {
		t.Skip("with this init, the trial boot would find that KVM does not work")
	}
	program := check.Get(os.ReadFile(check.Get(kernel.Load(cfg.Init))(t).Busybox))(t)
	clear(program[24:32]) // the entry point, so that the kernel loses its first process at once
	cfg.Dir, cfg.Init = t.TempDir(), filepath.Join(t.TempDir(), "init")
	check.OK(t, os.WriteFile(cfg.Init, program, 0o755))
	_, err = vmtest.Open(t, cfg).Boot(patient(t), newSpec(t, 128*mib))
	check.ErrorSays(t, err, "its console ended with")
}

func TestAStoredSnapshotOpens(t *testing.T) {
	stored := check.Get(os.ReadFile("testdata/snapshot-1.json"))(t)
	var snap runtime.Snapshot
	check.OK(t, json.Unmarshal(stored, &snap))
	if again := check.Get(json.Marshal(&snap))(t); !bytes.Equal(again, bytes.TrimSpace(stored)) {
		t.Errorf("it was read as %s", again)
	}
}
