package overlay

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// DataExtents lists the parts of a sparse file that are not holes. It moves the file's offset.
func DataExtents(f *os.File) ([]Extent, error) { return dataExtents(f, 0, math.MaxInt64) }

func dataExtents(f *os.File, off, end int64) ([]Extent, error) {
	var found []Extent
	for off < end {
		start, err := f.Seek(off, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= end {
			break
		} else if err != nil {
			return nil, err
		}
		if off, err = f.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, err
		}
		found = append(found, Extent{Off: start, Len: min(off, end) - start})
	}
	return found, nil
}

// OwnBytes is the space allocated under dir, not counting files shared by a hard link.
func OwnBytes(dir string) int64 {
	var total int64
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var st syscall.Stat_t
		if syscall.Lstat(path, &st) == nil && st.Mode&syscall.S_IFMT == syscall.S_IFREG && st.Nlink == 1 {
			total += st.Blocks * 512
		}
		return nil
	})
	return total
}

// Reflinks reports whether files in dir can share blocks.
func Reflinks(dir string) bool {
	var fds [2]int
	for i := range fds {
		fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return false
		}
		defer unix.Close(fd)
		fds[i] = fd
	}
	return unix.IoctlFileClone(fds[0], fds[1]) == nil
}
