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

// ErrSnapshot marks a failed Restore that trying again will not mend. After any other, the
// host was at fault and the snapshot is as good as it was.
var ErrSnapshot = errors.New("its snapshot did not load")

// Restore loads a snapshot over the files that it was saved with. The guest is still stopped,
// and the files are unchanged.
func (h *Host) Restore(ctx context.Context, spec Spec, snap *Snapshot) (*VM, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	if err := errors.Join(h.Check(snap), snap.fits(spec)); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSnapshot, err)
	}
	defer h.traffic.begin()()
	if spec.Streaming { // it waits for the store, not for a core
		return h.restore(ctx, spec, snap)
	}
	return h.turns.take(ctx, func() (*VM, error) { return h.restore(ctx, spec, snap) })
}

func (h *Host) restore(ctx context.Context, spec Spec, snap *Snapshot) (*VM, error) {
	if spec.Loading != nil {
		spec.Loading()
	}
	// A pooled VMM may have died, or be dying, for reasons of its own. Only a new one's failure
	// says anything about the snapshot.
	if c := h.pool.take(spec.shape()); c != nil {
		if vm, err := h.load(ctx, c, spec, snap); err == nil || ctx.Err() != nil {
			return vm, err
		}
	}
	c, err := h.newCell(ctx, spec.shape(), nil)
	if err != nil {
		return nil, fmt.Errorf("start a VMM: %w", err)
	}
	return h.load(ctx, c, spec, snap)
}

func (h *Host) load(ctx context.Context, c *cell, spec Spec, snap *Snapshot) (*VM, error) {
	vm := h.newVM(c, spec, *snap)
	vm.paused, vm.learning = true, true
	vm.resetOutbound.Store(snap.Outbound)
	if err := c.admit(spec); err != nil {
		return nil, fmt.Errorf("restore the VM: %w", vm.abandon(err))
	}
	if err := c.process.Load(ctx, vm.machine(), snap.State, snap.Hot); err != nil {
		err = vm.abandon(err)
		if ctx.Err() != nil || h.life.Err() != nil {
			return nil, fmt.Errorf("restore the VM: %w", err)
		}
		return nil, fmt.Errorf("%w: %w", ErrSnapshot, err)
	}
	vm.hurry(longestPause)
	return vm, nil
}
