package qemu

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"torpor/overlay"
)

// This file reaches into QEMU's address space. All of it is optimisation: whatever fails
// (QEMU may just have died) leaves the guest slower and no less correct.

const (
	pageSize = overlay.BlockSize
	// What a small app translates between a restore and its first answer.
	prefaultBytes = 8 << 20
	// Extents this close are listed as one: a read costs more than the bytes between them.
	hotGap = 16 * pageSize
	// The kernel reads at most its readahead window for each range that it is advised of.
	adviceBytes = 128 << 10
	maxIovecs   = 1024
)

// mapping finds the first range of QEMU's memory that match accepts.
func (p *process) mapping(match func(*procfs.ProcMap) bool) (start uintptr, size int64) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0, 0
	}
	maps, _ := proc.ProcMaps()
	i := slices.IndexFunc(maps, match)
	if i < 0 {
		return 0, 0
	}
	return maps[i].StartAddr, int64(maps[i].EndAddr - maps[i].StartAddr)
}

func (p *process) guestMemory() (start uintptr, size int64) {
	return p.mapping(func(m *procfs.ProcMap) bool { return strings.HasPrefix(m.Pathname, memoryPath) })
}

// prefaultTranslations takes the page faults of the translation buffer while QEMU is still
// pooled. Only the first page holds anything yet.
func (p *process) prefaultTranslations() {
	start, size := p.mapping(func(m *procfs.ProcMap) bool { return m.Perms.Write && m.Perms.Execute && m.Pathname == "" })
	const used = 16 * pageSize
	var pages []unix.RemoteIovec
	for off := int64(used); off < min(size, prefaultBytes); off += pageSize {
		pages = append(pages, unix.RemoteIovec{Base: start + uintptr(off), Len: 1})
	}
	zeros := make([]byte, maxIovecs)
	for batch := range slices.Chunk(pages, maxIovecs) {
		_, _ = unix.ProcessVMWritev(p.PID(), []unix.Iovec{{Base: &zeros[0], Len: uint64(len(batch))}}, batch, 0)
	}
}

// prefetch starts reading what the page cache lacks of these parts of guest memory.
func (p *process) prefetch(hot []overlay.Extent) {
	start, size := p.guestMemory()
	var ranges []unix.RemoteIovec
	for _, e := range hot {
		for off, end := max(e.Off, 0), min(e.Off+e.Len, size); off < end; off += adviceBytes {
			ranges = append(ranges, unix.RemoteIovec{Base: start + uintptr(off), Len: int(min(adviceBytes, end-off))})
		}
	}
	p.advise(ranges, unix.MADV_WILLNEED)
}

// Reclaim makes guest memory the first that the host takes back. It is not dropped outright:
// while the host has room, that would only slow the next wake.
func (p *process) Reclaim() {
	const most = 1 << 30 // one call takes under 2 GiB
	start, size := p.guestMemory()
	for off := int64(0); off < size; off += most {
		p.advise([]unix.RemoteIovec{{Base: start + uintptr(off), Len: int(min(most, size-off))}}, unix.MADV_COLD)
	}
}

func (p *process) advise(ranges []unix.RemoteIovec, advice uintptr) {
	pidfd, err := unix.PidfdOpen(p.PID(), 0)
	if err != nil {
		return
	}
	defer unix.Close(pidfd)
	for batch := range slices.Chunk(ranges, maxIovecs) {
		_, _, _ = unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(pidfd), uintptr(unsafe.Pointer(&batch[0])), uintptr(len(batch)), advice, 0, 0)
	}
}

// Touched reads QEMU's page tables, which were empty at Load.
func (p *process) Touched() []overlay.Extent {
	if !p.loaded {
		return nil
	}
	start, size := p.guestMemory()
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", p.PID()))
	if err != nil {
		return nil
	}
	defer pagemap.Close()

	const entrySize, present = 8, 1 << 63
	var touched []overlay.Extent
	entries := make([]byte, 64<<10)
	for off := int64(0); off < size; {
		entries = entries[:min(int64(len(entries)), (size-off)/pageSize*entrySize)]
		if _, err := pagemap.ReadAt(entries, (int64(start)+off)/pageSize*entrySize); err != nil {
			return nil
		}
		for i := 0; i < len(entries); i, off = i+entrySize, off+pageSize {
			if binary.LittleEndian.Uint64(entries[i:])&present == 0 {
				continue
			}
			if n := len(touched) - 1; n >= 0 && off-touched[n].Off-touched[n].Len < hotGap {
				touched[n].Len = off + pageSize - touched[n].Off
			} else {
				touched = append(touched, overlay.Extent{Off: off, Len: pageSize})
			}
		}
	}
	return touched
}
