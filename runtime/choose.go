package runtime

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"torpor/runtime/firecracker"
	"torpor/runtime/kernel"
	"torpor/runtime/qemu"
	"torpor/runtime/vmm"
)

// loadFunc gives the guest's kernel. It is called late, so that a missing VMM is reported
// before a kernel is fetched for it.
type loadFunc func() (kernel.Assets, error)

// choose returns the best driver that the operator's choice allows.
func choose(ctx context.Context, name string, load loadFunc, log *slog.Logger) (vmm.Driver, error) {
	switch name {
	case "", "auto":
		driver, err := workingFirecracker(ctx, load)
		if err == nil {
			return driver, nil
		}
		if !errors.Is(err, firecracker.ErrNotInstalled) {
			log.Warn("using QEMU, because Firecracker cannot run", "error", err)
		}
		return bestQEMU(ctx, load)
	case "firecracker":
		return workingFirecracker(ctx, load)
	case "qemu":
		return bestQEMU(ctx, load)
	}
	return nil, fmt.Errorf("there is no VMM called %q: use auto, firecracker or qemu", name)
}

func workingFirecracker(ctx context.Context, load loadFunc) (vmm.Driver, error) {
	driver, err := firecracker.New(ctx)
	if err != nil {
		return nil, err
	}
	if err := kvmOffered(); err != nil {
		return nil, fmt.Errorf("only QEMU (--vmm qemu) runs without KVM: %w", err)
	}
	if err := bootsOnKVM(ctx, driver, load); err != nil {
		return nil, err
	}
	return driver, nil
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
