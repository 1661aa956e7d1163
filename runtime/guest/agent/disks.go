package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Requests of ioctl.
const (
	resizeExt4 = 0x40086610 // EXT4_IOC_RESIZE_FS
	trimBlocks = 0xc0185879 // FITRIM
)

const maxDisks = 16

// disk mounts a disk, once, and returns where. The VMMs present disks in the order of their numbers.
func (r *roots) disk(n int) (string, error) {
	if n < 0 || n >= maxDisks {
		return "", fmt.Errorf("there is no disk %d", n)
	}
	device, dir := fmt.Sprintf("/dev/vd%c", 'a'+n), fmt.Sprintf("/disks/%d", n)
	if r.open[n].Load() != 0 {
		return dir, nil
	}
	blocks, room, err := measure(device)
	if err != nil {
		return "", err
	}
	// The host schedules and throttles. Here both would only be more code, and a timer.
	queue := "/sys/block/" + filepath.Base(device) + "/queue/"
	if err := errors.Join(writeSetting(queue+"scheduler", "none"), writeSetting(queue+"wbt_lat_usec", "0"), os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	// Both background jobs of a new filesystem would make a sleeping app's disk or memory grow.
	if err := unix.Mount(device, dir, "ext4", unix.MS_NOATIME, "noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro"); err != nil {
		return "", fmt.Errorf("disk %d does not hold a sound ext4 filesystem: %w", n, err)
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	r.open[n].Store(uintptr(fd))
	if room > blocks {
		if err := ioctl(fd, resizeExt4, &room); err != nil {
			// The app can still run in the room that it had.
			fmt.Fprintf(os.Stderr, "torpor-init: grow the filesystem of disk %d: %v\n", n, err)
		}
	}
	return dir, nil
}

// measure returns how many blocks a disk's filesystem has, and how many the disk has room for.
func measure(device string) (blocks, room uint64, err error) {
	const superblockAt, countAt, blockSizeAt, countHighAt = 1024, 0x4, 0x18, 0x150
	disk, err := os.Open(device)
	if err != nil {
		return 0, 0, err
	}
	defer disk.Close()
	var super [1024]byte
	if _, err := disk.ReadAt(super[:], superblockAt); err != nil {
		return 0, 0, err
	}
	size, err := disk.Seek(0, io.SeekEnd)
	field := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(super[at:])) }
	return field(countHighAt)<<32 | field(countAt), uint64(size) >> (10 + field(blockSizeAt)), err
}

func onDir(dir string, do func(fd int) error) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return do(fd)
}

// syncDisks writes out every disk, even if one fails. It can run outside the Go runtime.
//
//go:nosplit
//go:norace
func (r *roots) syncDisks() (failure syscall.Errno) {
	for n := range r.open {
		if fd := r.open[n].Load(); fd != 0 {
			if _, _, errno := syscall.RawSyscall6(unix.SYS_SYNCFS, fd, 0, 0, 0, 0, 0); errno != 0 {
				failure = errno
			}
		}
	}
	return failure
}

func (r *roots) sync() error {
	leaveRuntime()
	errno := r.syncDisks()
	enterRuntime()
	if errno != 0 {
		return fmt.Errorf("sync the disks: %w", errno)
	}
	return nil
}

// trim discards the disks' free blocks. Those of deleted files are free only after a sync.
func (r *roots) trim() error {
	err := r.sync()
	for n := range r.open {
		if fd := r.open[n].Load(); fd != 0 {
			all := struct{ start, length, least uint64 }{length: math.MaxUint64}
			// Firecracker's disks cannot discard.
			if failed := ioctl(int(fd), trimBlocks, &all); failed != nil && !errors.Is(failed, unix.EOPNOTSUPP) {
				err = errors.Join(err, fmt.Errorf("trim disk %d: %w", n, failed))
			}
		}
	}
	return err
}
