package runtime

import (
	"context"
	"errors"
	"os"

	"torpor/runtime/firecracker"
	"torpor/runtime/kernel"
	"torpor/runtime/qemu"
	"torpor/runtime/vmm"
)

// Option is one way to run VMs on this machine.
type Option struct {
	VMM, Accel string
	Version    string // empty if it is not installed
	Err        error  // why it cannot be used, and the fix
}

var errNoKernel = errors.New("no guest could be tried without its kernel: run `torpor setup`")

// Probe lists the ways to run VMs, in the order in which auto prefers them. Those on KVM
// are proved by a boot, whose verdict is cached. Nothing is downloaded.
func Probe(ctx context.Context) []Option {
	load := func() (kernel.Assets, error) {
		switch {
		case os.Geteuid() != 0:
			return kernel.Assets{}, errNotRoot
		case !kernel.Installed():
			return kernel.Assets{}, errNoKernel
		}
		return loadAssets(ctx, "")
	}
	try := func(o Option, open func() (vmm.Driver, error)) Option {
		var driver vmm.Driver
		if driver, o.Err = open(); o.Err != nil {
			return o
		}
		o.Version = driver.Identity().Version
		if o.Accel == "kvm" {
			if o.Err = kvmOffered(); o.Err == nil {
				o.Err = bootsOnKVM(ctx, driver, load)
			}
		}
		return o
	}
	return []Option{
		try(Option{VMM: "firecracker", Accel: "kvm"}, func() (vmm.Driver, error) { return firecracker.New(ctx) }),
		try(Option{VMM: "qemu", Accel: "kvm"}, func() (vmm.Driver, error) { return qemu.New(ctx, true) }),
		try(Option{VMM: "qemu", Accel: "emulated"}, func() (vmm.Driver, error) { return qemu.New(ctx, false) }),
	}
}
