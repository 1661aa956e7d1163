package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// Requests of ioctl.
const (
	resizeExt4 = 0x40086610 // EXT4_IOC_RESIZE_FS
	trimBlocks = 0xc0185879 // FITRIM
)

// disk mounts a disk, once, and returns where. The VMMs present disks in the order of their numbers.
func (r *roots) disk(n int) (string, error) {
	if dir, ok := r.disks[n]; ok {
		return dir, nil
	}
	device, dir := fmt.Sprintf("/dev/vd%c", 'a'+n), fmt.Sprintf("/disks/%d", n)
	blocks, room, err := measure(device)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	// Both background jobs of a new filesystem would make a sleeping app's disk or memory grow.
	if err := unix.Mount(device, dir, "ext4", unix.MS_NOATIME, "noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro"); err != nil {
		return "", fmt.Errorf("disk %d does not hold a sound ext4 filesystem: %w", n, err)
	}
	r.disks[n] = dir
	if room > blocks {
		if err := onDir(dir, func(fd int) error { return ioctl(fd, resizeExt4, &room) }); err != nil {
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

// sync writes out every disk, even if one fails.
func (r *roots) sync(trim bool) (err error) {
	r.mu.Lock()
	disks := maps.Clone(r.disks)
	r.mu.Unlock()
	for n, dir := range disks {
		if failed := onDir(dir, func(fd int) error {
			if err := unix.Syncfs(fd); err != nil || !trim {
				return err
			}
			// Firecracker's disks cannot discard.
			if err := ioctl(fd, trimBlocks, &struct{ start, length, least uint64 }{length: math.MaxUint64}); !errors.Is(err, unix.EOPNOTSUPP) {
				return err
			}
			return nil
		}); failed != nil {
			err = errors.Join(err, fmt.Errorf("sync disk %d: %w", n, failed))
		}
	}
	return err
}
