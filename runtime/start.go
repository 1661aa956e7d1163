package runtime

import (
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/runtime/guest"
	"torpor/runtime/vmm"
)

// longestBoot allows for emulation on a crowded machine.
const longestBoot = 5 * time.Minute

// Boot starts a new guest, and returns when its init answers.
func (h *Host) Boot(ctx context.Context, spec Spec) (*VM, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, longestBoot)
	defer cancel()
	boot := vmm.Kernel{Image: h.assets.Image, Initrd: h.assets.Initrd, Args: h.assets.Args}
	c, err := h.newCell(ctx, spec.shape(), &boot)
	if err != nil {
		return nil, fmt.Errorf("start a VMM: %w", err)
	}
	vm := h.newVM(c, spec, Snapshot{
		Format: snapshotFormat, Identity: h.Identity(), ClockKHz: h.clockKHz(), Kernel: h.assets.Version, Protocol: guest.Protocol,
		CPUs: spec.CPUs, Disks: len(spec.Disks), Memory: spec.Memory.Size(), HugePages: spec.HugePages,
	})
	err = c.admit(spec)
	if err == nil {
		err = c.process.Boot(ctx, vm.machine(), boot)
	}
	if err == nil {
		err = vm.whileAlive(ctx, vm.guest.Ready)
	}
	if err != nil {
		return nil, fmt.Errorf("boot the VM: %w", vm.abandon(err))
	}
	return vm, nil
}

// Restore loads a snapshot over the files that it was saved with. The guest is still stopped,
// and the files are unchanged.
func (h *Host) Restore(ctx context.Context, spec Spec, snap *Snapshot) (*VM, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	if err := errors.Join(h.Check(snap), snap.fits(spec)); err != nil {
		return nil, err
	}
	defer h.traffic.begin()()
	c := h.pool.take(spec.shape())
	if c == nil {
		var err error
		if c, err = h.newCell(ctx, spec.shape(), nil); err != nil {
			return nil, fmt.Errorf("start a VMM: %w", err)
		}
	}
	vm := h.newVM(c, spec, *snap)
	vm.paused, vm.learning = true, true
	vm.resetOutbound.Store(snap.Outbound)
	err := c.admit(spec)
	if err == nil {
		err = c.process.Load(ctx, vm.machine(), snap.State, snap.Hot)
	}
	if err != nil {
		return nil, fmt.Errorf("restore the VM: %w", vm.abandon(err))
	}
	vm.hurry(longestPause)
	return vm, nil
}
