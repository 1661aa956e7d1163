package runtime

import (
	"context"
	"fmt"

	"torpor/runtime/kernel"
	"torpor/runtime/qemu"
	"torpor/runtime/vmm"
)

// loadFunc gives the guest's kernel. It is called late, so that a missing VMM is reported
// before a kernel is fetched for it.
type loadFunc func() (kernel.Assets, error)

// choose returns the best driver that the operator's choice allows.
func choose(ctx context.Context, name string, load loadFunc) (vmm.Driver, error) {
	switch name {
	case "", "auto", "qemu":
		return bestQEMU(ctx, load)
	}
	return nil, fmt.Errorf("there is no VMM called %q: use auto, firecracker or qemu", name)
}

func bestQEMU(ctx context.Context, load loadFunc) (vmm.Driver, error) {
	if kvmOffered() == nil {
		driver, err := qemu.New(ctx, true)
		if err != nil {
			return nil, err
		}
		if bootsOnKVM(ctx, driver, load) == nil {
			return driver, nil
		}
	}
	driver, err := qemu.New(ctx, false)
	if err != nil {
		return nil, err
	}
	return driver, nil
}
