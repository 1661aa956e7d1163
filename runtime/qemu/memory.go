package qemu

import (
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"torpor/overlay"
	"torpor/runtime/vmm"
)

// This file reaches into QEMU's address space. All of it is optimisation: whatever fails
// (QEMU may just have died) leaves the guest slower and no less correct.

const (
	pageSize = overlay.BlockSize
	// What a small app translates between a restore and its first answer.
	prefaultBytes = 14 << 20
)

// prefaultTranslations takes the page faults of the translation buffer while QEMU is still
// pooled. Only the first page holds anything yet.
func (p *process) prefaultTranslations() {
	start, size := vmm.FindMap(p.PID(), func(m *procfs.ProcMap) bool { return m.Perms.Write && m.Perms.Execute && m.Pathname == "" })
	const used = 16 * pageSize
	var pages []unix.RemoteIovec
	for off := int64(used); off < min(size, prefaultBytes); off += pageSize {
		pages = append(pages, unix.RemoteIovec{Base: start + uintptr(off), Len: 1})
	}
	zeros := make([]byte, vmm.MaxIovecs)
	for batch := range slices.Chunk(pages, vmm.MaxIovecs) {
		_, _ = unix.ProcessVMWritev(p.PID(), []unix.Iovec{{Base: &zeros[0], Len: uint64(len(batch))}}, batch, 0)
	}
}

func (p *process) guestMemory() vmm.Mapping { return vmm.Mapping{PID: p.PID(), Path: memoryPath} }

// Reclaim implements vmm.Reclaimer.
func (p *process) Reclaim() { p.guestMemory().Reclaim() }

func (p *process) Touched() []overlay.Extent {
	if !p.loaded {
		return nil
	}
	return p.guestMemory().Touched()
}
