package runtime

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"torpor/overlay"
	"torpor/runtime/kernel"
)

// A blank is a guest that was saved as its init first answered. It has seen no disk and no
// name, so a copy of it can stand in for the boot of any VM of its shape. Blanks are files in
// the machine-wide cache: this header, then the memory that it lists.
type blank struct {
	Snapshot *Snapshot
	Memory   []overlay.Extent
}

const (
	// Raise blankFormat with any change to the file: it is part of the name.
	blankFormat = 1
	keptBlanks  = 12
)

func blanksDir() string { return filepath.Join(kernel.CacheDir(), "blanks") }

func (h *Host) blankPath(spec Spec) string {
	key := fmt.Appendln(nil, blankFormat, snapshotFormat, h.Identity(), h.assets, spec.shape())
	return filepath.Join(blanksDir(), fmt.Sprintf("%.12x", sha256.Sum256(key)))
}

// BootQuickly is Boot, by way of a blank if there is one. If there is none, it leaves one.
func (h *Host) BootQuickly(ctx context.Context, spec Spec) (*VM, error) {
	if spec.HugePages || spec.validate() != nil {
		return h.Boot(ctx, spec)
	}
	path := h.blankPath(spec)
	vm, err := h.restoreBlank(ctx, spec, path)
	if err == nil || ctx.Err() != nil {
		return vm, err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		h.log.Warn("booting a kernel, because the saved one did not start", "error", err)
	}
	if err := spec.Memory.Zero(0, spec.Memory.Size()); err != nil {
		return nil, err
	}
	if vm, err = h.Boot(ctx, spec); err != nil {
		return nil, err
	}
	if err := vm.saveBlank(ctx, path); err != nil {
		h.log.Warn("could not save a booted kernel for the next deploy", "error", err)
	}
	return vm.start(ctx)
}

func (h *Host) restoreBlank(ctx context.Context, spec Spec, path string) (*VM, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_ = os.Chtimes(path, time.Time{}, time.Now()) // otherwise it is only pruned sooner
	var b blank
	in := bufio.NewReader(file) // with which gob reads no further than the header
	if err := gob.NewDecoder(in).Decode(&b); err != nil {
		return nil, err
	}
	for _, e := range b.Memory {
		if _, err := io.CopyN(io.NewOffsetWriter(spec.Memory, e.Off), in, e.Len); err != nil {
			return nil, err
		}
	}
	spec.Streaming = false // it is the disks that may be, and the memory is all here
	vm, err := h.Restore(ctx, spec, b.Snapshot)
	if err != nil {
		return nil, err
	}
	vm.learning = false // what a start touches says nothing about a wake
	return vm.start(ctx)
}

// start lets a stopped blank run, with a clock and a random generator of its own.
func (vm *VM) start(ctx context.Context) (*VM, error) {
	ctx, cancel := context.WithTimeout(ctx, longestBoot)
	defer cancel()
	err := vm.Resume(ctx)
	if err == nil {
		err = vm.Refresh(ctx)
	}
	if err != nil {
		return nil, vm.abandon(err)
	}
	return vm, nil
}

// saveBlank may leave the guest paused.
func (vm *VM) saveBlank(ctx context.Context, path string) error {
	if _, err := vm.guest.Settle(ctx); err != nil {
		return err
	}
	vm.AwaitQuiet()
	if err := errors.Join(vm.Pause(ctx), os.MkdirAll(blanksDir(), 0o700)); err != nil {
		return err
	}
	snap, err := vm.Save(ctx)
	if err != nil {
		return err
	}
	file, err := renameio.TempFile(blanksDir(), path)
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // what it leaves is pruned in time
	b := blank{snap, vm.spec.Memory.Changed(0)}
	if err := gob.NewEncoder(file).Encode(b); err != nil {
		return err
	}
	for _, e := range b.Memory {
		if _, err := io.Copy(file, io.NewSectionReader(vm.spec.Memory, e.Off, e.Len)); err != nil {
			return err
		}
	}
	defer pruneBlanks()
	return file.CloseAtomicallyReplace()
}

// pruneBlanks keeps those that were used last.
func pruneBlanks() {
	entries, _ := os.ReadDir(blanksDir()) // the next save tries again
	used := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			used[entry.Name()] = info.ModTime()
		}
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return used[b.Name()].Compare(used[a.Name()]) })
	for _, entry := range entries[min(len(entries), keptBlanks):] {
		os.Remove(filepath.Join(blanksDir(), entry.Name()))
	}
}
