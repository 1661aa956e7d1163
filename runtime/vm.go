package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/overlay"
	"torpor/runtime/guest"
	"torpor/runtime/vmm"
)

// VM is one guest. It must be killed in the end, even if it has died.
type VM struct {
	host    *Host
	cell    *cell
	spec    Spec
	origin  Snapshot // what its snapshots have in common
	guest   *guest.Client
	console vmm.Tail
	urgency urgency
	standby standby
	// served ends with the VM's first response, or with the VM.
	served    context.Context
	setServed context.CancelFunc

	resetOutbound atomic.Bool // the guest may hold connections that did not survive a sleep

	mu     sync.Mutex // held through each call to the VMM, which takes one at a time
	paused bool
	// learning is set from a restore until the memory that its wake used is recorded in hot.
	learning bool
	hot      []overlay.Extent
}

func (h *Host) newVM(c *cell, spec Spec, origin Snapshot) *VM {
	vm := &VM{host: h, cell: c, spec: spec, origin: origin, hot: origin.Hot}
	vm.served, vm.setServed = context.WithCancel(context.Background())
	vm.guest = guest.NewClient(vm.dial)
	vm.standby.live, vm.standby.frozen = map[int]*net.TCPConn{}, origin.Connections
	return vm
}

func (vm *VM) machine() vmm.Machine {
	m := vmm.Machine{Memory: vm.spec.Memory, HugePages: vm.origin.HugePages, Streaming: vm.spec.Streaming, Console: &vm.console}
	if vm.spec.Console != nil {
		m.Console = io.MultiWriter(&vm.console, vm.spec.Console)
	}
	return m
}

// Guest talks to the guest's init.
func (vm *VM) Guest() *guest.Client { return vm.guest }

// PID is the VMM's.
func (vm *VM) PID() int { return vm.cell.process.PID() }

// Allow replaces the private addresses that the guest may reach.
func (vm *VM) Allow(addresses []netip.AddrPort) error { return vm.cell.slot.Allow(addresses) }

// ErrNeverRan marks a failed Resume that has changed none of the guest's files.
var ErrNeverRan = errors.New("the VM could not be resumed")

// Resume lets the guest run.
func (vm *VM) Resume(ctx context.Context) error {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if !vm.paused {
		return nil
	}
	vm.hurry(longestWake)
	if err := errors.Join(vm.standby.thaw(ctx, vm.cell.slot), vm.Err()); err != nil {
		return fmt.Errorf("%w: %w", ErrNeverRan, err)
	}
	if err := vm.cell.process.Resume(ctx); err != nil {
		return fmt.Errorf("resume the VM: %w", err)
	}
	vm.paused = false
	if vm.learning {
		time.AfterFunc(longestWake, vm.learn)
	}
	return nil
}

// Refresh sets the guest's clock and reseeds its kernel's generator. If it had outbound
// connections when it was last saved, they are reset.
func (vm *VM) Refresh(ctx context.Context) error { return vm.refresh(ctx, vm.guest.Wake) }

// RefreshAs is Refresh for a guest that has another name or URL than when it was saved.
func (vm *VM) RefreshAs(ctx context.Context, name, url string) error {
	return vm.refresh(ctx, func(ctx context.Context, reset bool) error { return vm.guest.WakeAs(ctx, reset, name, url) })
}

func (vm *VM) refresh(ctx context.Context, wake func(ctx context.Context, resetOutbound bool) error) error {
	reset := vm.resetOutbound.Load()
	err := vm.whileAlive(ctx, func(ctx context.Context) error { return wake(ctx, reset) })
	if err == nil {
		vm.resetOutbound.Store(false)
	}
	return err
}

// Writeback does, while the guest runs, most of what Pause and Save would otherwise do. Disks
// are made durable too, because QEMU will not stop without that.
func (vm *VM) Writeback() error {
	return vm.syncFiles(true)
}

// Pause stops the guest.
func (vm *VM) Pause(ctx context.Context) error {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if vm.paused {
		return nil
	}
	vm.learnLocked() // a short life must not go unrecorded; the guest is still running
	vm.hurry(longestPause)
	if err := vm.cell.process.Pause(ctx); err != nil {
		return fmt.Errorf("pause the VM: %w", err)
	}
	vm.paused = true
	return nil
}

// Save returns the snapshot of a paused guest, and leaves its memory and disks wholly in their
// files, which are not yet flushed. The guest can be resumed.
func (vm *VM) Save(ctx context.Context) (*Snapshot, error) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if !vm.paused {
		return nil, errors.New("only a paused VM can be saved")
	}
	snap := vm.origin
	snap.Hot = vm.hot
	var err error
	if snap.State, err = vm.cell.process.Save(ctx); err != nil {
		return nil, fmt.Errorf("save the VM: %w", err)
	}
	if snap.Connections, err = vm.standby.freeze(); err != nil {
		return nil, err
	}
	if err := vm.syncFiles(false); err != nil {
		return nil, fmt.Errorf("save the VM's memory and disks: %w", err)
	}
	snap.Outbound = vm.resetOutbound.Load() || vm.cell.slot.HasOutbound()
	vm.resetOutbound.Store(snap.Outbound)
	vm.host.pool.want(vm.spec.shape())
	return &snap, nil
}

// syncFiles moves what the kernel has cached for the VMM into the overlay files.
func (vm *VM) syncFiles(flushDisks bool) error {
	var group errgroup.Group
	for name, file := range vm.spec.files() {
		group.Go(func() error {
			if err := vm.cell.files.Sync(name); err != nil || !flushDisks || name == vmm.MemoryName {
				return err
			}
			return file.Flush()
		})
	}
	return group.Wait()
}

// Reclaim lets the host take back what memory it can from a guest that will stay paused.
func (vm *VM) Reclaim() {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	if p, ok := vm.cell.process.(vmm.Reclaimer); ok && vm.paused {
		p.Reclaim()
	}
}

// Kill ends the VM. When it returns the process is gone and the files may be closed.
func (vm *VM) Kill() {
	vm.cell.kill()
	vm.standby.close()
	vm.hurry(0)
	vm.setServed()
}

// Done is closed when the VMM has ended.
func (vm *VM) Done() <-chan struct{} { return vm.cell.process.Done() }

// Err is nil until Done, and then says why the VMM ended.
func (vm *VM) Err() error {
	if vm.cell.alive() {
		return nil
	}
	return vm.withConsole(vm.cell.process.Err())
}

// consoleError is a failure with the last that the guest printed.
type consoleError struct {
	error
	console string
}

func (e consoleError) Error() string {
	return e.error.Error() + "; its console ended with:\n" + e.console
}
func (e consoleError) Unwrap() error { return e.error }

func (vm *VM) withConsole(err error) error {
	console := vm.console.String()
	if _, has := errors.AsType[consoleError](err); has || err == nil || console == "" {
		return err
	}
	return consoleError{err, console}
}

// abandon ends a VM that failed to start.
func (vm *VM) abandon(err error) error {
	vm.Kill()
	return vm.withConsole(err)
}

// whileAlive runs a call to the guest, which would not notice by itself that the VMM has died.
func (vm *VM) whileAlive(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-vm.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	err := call(ctx)
	if death := vm.Err(); err != nil && death != nil {
		return death
	}
	return err
}
