// Package qemu runs VMs on QEMU's microvm machine, on KVM or emulated.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"torpor/runtime/jail"
	"torpor/runtime/vmm"
)

const (
	program = "qemu-system-x86_64"
	install = "install it with `apt-get install qemu-system-x86`"

	// Paths in the jail.
	firmwarePath = "/boot/firmware"
	kernelPath   = "/boot/kernel"
	initrdPath   = "/boot/initrd"

	// A wake allocates 6 MiB, which is a few page faults from one heap of huge pages, and otherwise
	// 1,500. The C library uses them only if it can read the kernel's setting.
	hugeHeap = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:" +
		"glibc.malloc.mmap_threshold=4194304:glibc.malloc.top_pad=2097152"
	hugePageSettings = "/sys/kernel/mm/transparent_hugepage"
)

// Driver starts QEMU processes.
type Driver struct {
	binary   string
	prefix   string // where QEMU is installed: /usr, say
	firmware string
	kvm      bool
	identity vmm.Identity
}

// New finds QEMU on PATH. It does not check that KVM works.
func New(ctx context.Context, kvm bool) (*Driver, error) {
	binary, err := exec.LookPath(program)
	if err != nil {
		return nil, fmt.Errorf("QEMU (%s) is not on PATH: %s", program, install)
	}
	if binary, err = filepath.EvalSymlinks(binary); err != nil {
		return nil, err
	}
	d := &Driver{binary: binary, prefix: filepath.Dir(filepath.Dir(binary)), kvm: kvm}
	d.firmware = filepath.Join(d.prefix, "share/qemu/qboot.rom")
	if _, err := os.Stat(d.firmware); err != nil {
		return nil, fmt.Errorf("QEMU's firmware is missing (%w): %s", err, install)
	}
	d.identity, err = d.identify(ctx)
	return d, err
}

// Identity implements vmm.Driver.
func (d *Driver) Identity() vmm.Identity { return d.identity }

// environment stands in for the search path that the loader would take from /proc/self/exe.
func (d *Driver) environment() []string {
	lib := filepath.Join(d.prefix, "lib")
	return []string{"LD_LIBRARY_PATH=" + filepath.Join(lib, "x86_64-linux-gnu") + ":" + lib}
}

// Start implements vmm.Driver.
func (d *Driver) Start(ctx context.Context, box vmm.Sandbox, shape vmm.Shape) (vmm.Process, error) {
	monitor, theirMonitor, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirMonitor.Close()
	incoming, theirIncoming, err := socketPair()
	if err != nil {
		return nil, errors.Join(err, monitor.Close())
	}
	defer theirIncoming.Close()

	p := &process{monitor: newMonitor(monitor), incoming: incoming}
	j := d.jail(box)
	cmd := exec.Command(d.binary, d.arguments(box, shape)...)
	cmd.Env = append(d.environment(), hugeHeap, "LD_BIND_NOW=1") // symbols are looked up in the pool, not at the wake
	cmd.Stdout, cmd.Stderr = &p.console, &p.stderr
	cmd.ExtraFiles = []*os.File{theirMonitor, theirIncoming} // monitorFD, incomingFD
	if p.gate, err = newGate(j.ReadOnly[gatePath], box.UID); err == nil {
		p.Child, err = j.Start(cmd)
	}
	theirMonitor.Close() // so that QEMU's death ends the waits below
	if err == nil {
		err = p.converse(ctx, p.monitor.greet)
	}
	if err == nil {
		err = p.converse(ctx, func() error { return p.queue(startup(shape, box.Kernel != nil)) })
	}
	if err != nil {
		p.Kill()
		return nil, err
	}
	if !d.kvm {
		p.prefaultTranslations()
	}
	return p, nil
}

func (d *Driver) jail(box vmm.Sandbox) jail.Jail {
	j := jail.Jail{
		Root: filepath.Join(box.Dir, "root"), UID: box.UID, NetNS: box.NetNS, Files: box.Files,
		ReadOnly: jail.Libraries(d.prefix),
		Devices:  []string{"/dev/net/tun", "/dev/urandom"},
	}
	j.ReadOnly[d.binary], j.ReadOnly[firmwarePath] = d.binary, d.firmware
	j.ReadOnly[gatePath] = filepath.Join(box.Dir, "gate")
	if _, err := os.Stat(hugePageSettings); err == nil {
		j.ReadOnly[hugePageSettings] = hugePageSettings
	}
	if box.Kernel != nil {
		j.ReadOnly[kernelPath], j.ReadOnly[initrdPath] = box.Kernel.Image, box.Kernel.Initrd
	}
	if d.kvm {
		j.Devices = append(j.Devices, "/dev/kvm")
	}
	return j
}
