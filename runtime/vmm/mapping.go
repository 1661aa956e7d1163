package vmm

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

const (
	pageSize = overlay.BlockSize
	// Extents this close are listed as one: a read costs more than the bytes between them.
	hotGap = 16 * pageSize
	// The kernel reads at most its readahead window for each range that it is advised of.
	adviceBytes = 128 << 10
	// MaxIovecs is the most ranges that one system call takes.
	MaxIovecs = 1024
)

// Mapping is the guest's memory file in a VMM's address space. Its methods are optimisations:
// whatever fails (the VMM may just have died) leaves the guest slower and no less correct.
type Mapping struct {
	PID  int
	Path string // in the jail
}

// FindMap finds the first range of a process's memory that match accepts.
func FindMap(pid int, match func(*procfs.ProcMap) bool) (start uintptr, size int64) {
	proc, err := procfs.NewProc(pid)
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

func (m Mapping) find() (start uintptr, size int64) {
	return FindMap(m.PID, func(r *procfs.ProcMap) bool { return r.Offset == 0 && strings.HasPrefix(r.Pathname, m.Path) })
}

// Prefetch starts reading what the page cache lacks of these parts of guest memory.
func (m Mapping) Prefetch(hot []overlay.Extent) {
	start, size := m.find()
	var ranges []unix.RemoteIovec
	for _, e := range hot {
		for off, end := max(e.Off, 0), min(e.Off+e.Len, size); off < end; off += adviceBytes {
			ranges = append(ranges, unix.RemoteIovec{Base: start + uintptr(off), Len: int(min(adviceBytes, end-off))})
		}
	}
	m.advise(ranges, unix.MADV_WILLNEED)
}

// Reclaim makes guest memory the first that the host takes back. It is not dropped outright:
// while the host has room, that would only slow the next wake.
func (m Mapping) Reclaim() {
	const most = 1 << 30 // one call takes under 2 GiB
	start, size := m.find()
	for off := int64(0); off < size; off += most {
		m.advise([]unix.RemoteIovec{{Base: start + uintptr(off), Len: int(min(most, size-off))}}, unix.MADV_COLD)
	}
}

func (m Mapping) advise(ranges []unix.RemoteIovec, advice uintptr) {
	pidfd, err := unix.PidfdOpen(m.PID, 0)
	if err != nil {
		return
	}
	defer unix.Close(pidfd)
	for batch := range slices.Chunk(ranges, MaxIovecs) {
		_, _, _ = unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(pidfd), uintptr(unsafe.Pointer(&batch[0])), uintptr(len(batch)), advice, 0, 0)
	}
}

// Touched reads the VMM's page tables, which were empty at Load.
func (m Mapping) Touched() []overlay.Extent {
	start, size := m.find()
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", m.PID))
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
