package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"torpor/overlay"
	"torpor/runtime/guest"
	"torpor/runtime/jail"
	"torpor/runtime/network"
	"torpor/runtime/vmm"
)

const (
	// A VMM has a few threads of its own, and up to 64 for disk I/O.
	spareThreads = 128
	// What a VMM may use beyond its guest's memory: its heap, translated code and cached disk blocks.
	memoryOverhead = 384 << 20
)

var errClosed = errors.New("the server is stopping")

// cell is a VMM process and all that surrounds it. None of it belongs to an app yet.
type cell struct {
	process vmm.Process
	slot    *network.Slot
	files   *overlay.Dir
	cgroup  *jail.Cgroup

	// kill ends the process and detaches its files. The rest is removed behind it.
	kill func()
}

// newCell starts an empty VMM: one that can boot the kernel, or without one load a snapshot.
func (h *Host) newCell(ctx context.Context, shape vmm.Shape, boot *vmm.Kernel) (*cell, error) {
	h.ending.Lock()
	if h.life.Err() != nil {
		h.ending.Unlock()
		return nil, errClosed
	}
	h.cells.Add(1)
	h.ending.Unlock()

	c := &cell{}
	cleanup, err := h.furnish(ctx, c, shape, boot)
	c.kill = sync.OnceFunc(func() {
		if c.process != nil {
			c.process.Kill()
		}
		if c.files != nil {
			c.files.Close()
		}
		go func() {
			defer h.cells.Done()
			h.traffic.awaitLull(h.life)
			if err := undo(cleanup); err != nil {
				h.log.Warn("could not remove all of a VM's sandbox", "error", err)
			}
		}()
	})
	if err != nil {
		c.kill()
		return nil, err
	}
	go func() {
		select {
		case <-h.life.Done():
		case <-c.process.Done():
		}
		c.kill()
	}()
	return c, nil
}

// furnish makes the parts of a cell. It returns the steps that remove them, on failure too.
func (h *Host) furnish(ctx context.Context, c *cell, shape vmm.Shape, boot *vmm.Kernel) (cleanup []func() error, err error) {
	uid, err := h.users.Take()
	if err != nil {
		return nil, err
	}
	cleanup = append(cleanup, func() error { return h.users.Release(uid) })

	box := vmm.Sandbox{ID: fmt.Sprint("vm-", uid), UID: uid, Tap: network.Tap, MAC: guest.MAC, Kernel: boot}
	box.Dir = filepath.Join(h.sandboxes(), box.ID)
	if err := os.MkdirAll(box.Dir, 0o700); err != nil {
		return cleanup, err
	}
	cleanup = append(cleanup, func() error { return os.RemoveAll(box.Dir) })

	if c.slot, err = h.network.NewSlot(uid); err != nil {
		return cleanup, err
	}
	cleanup = append(cleanup, c.slot.Close)

	// One CPU more than the guest has, for the VMM's devices.
	if c.cgroup, err = h.cgroups.New(box.ID, shape.CPUs+1, shape.CPUs+spareThreads); err != nil {
		return cleanup, err
	}
	cleanup = append(cleanup, c.cgroup.Remove)
	if err := c.cgroup.LimitMemory(shape.Memory + shape.Memory/64 + memoryOverhead); err != nil { // page tables grow with memory
		return cleanup, err
	}

	if c.files, err = h.frontEnd.NewDir(uid); err != nil {
		return cleanup, err
	}
	box.NetNS, box.Files = c.slot.NS(), c.files.Path()
	process, err := h.driver.Start(ctx, box, shape)
	if err != nil {
		return cleanup, err
	}
	c.process = process
	return cleanup, c.cgroup.Add(process.PID())
}

// admit gives the cell to an app.
func (c *cell) admit(spec Spec) error {
	for name, file := range spec.files() {
		if err := c.files.Attach(name, file); err != nil {
			return err
		}
	}
	return c.slot.Allow(spec.Allow)
}

func (c *cell) alive() bool {
	select {
	case <-c.process.Done():
		return false
	default:
		return true
	}
}

func (h *Host) sandboxes() string { return filepath.Join(h.dir, "vms") }

// mountEscapes undoes how the kernel writes a path in its list of mounts.
var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// removeSandboxes removes every VMM's directory, and whatever its driver had mounted there.
func (h *Host) removeSandboxes() error {
	dir, err := filepath.EvalSymlinks(h.sandboxes())
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	mounts, err := procfs.GetMounts()
	if err != nil {
		return err
	}
	for _, m := range slices.Backward(mounts) {
		if path := mountEscapes.Replace(m.MountPoint); strings.HasPrefix(path, dir+"/") {
			_ = unix.Unmount(path, unix.MNT_DETACH) // if it stays, RemoveAll says so
		}
	}
	return os.RemoveAll(dir)
}
