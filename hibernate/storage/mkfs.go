package storage

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"

	"torpor/app"
	"torpor/overlay"
	"torpor/seeds"
)

// PutDisk stores an ext4 filesystem that holds dir's files, or none if dir is empty.
// The manifest has one file, app.RootFile.
func (r *Root) PutDisk(ctx context.Context, dir string, size app.Size) (seeds.ID, error) {
	disk, err := r.TempFile()
	if err != nil {
		return "", err
	}
	defer disk.Close()
	if err := disk.Truncate(DiskSize(size)); err != nil {
		return "", err
	}
	args := []string{"-q", "-F", "-t", "ext4", "-T", "default", "-b", "4096", "-m", "0", "-E", "root_owner=0:0,lazy_journal_init=1"}
	if dir != "" {
		args = append(args, "-d", dir)
	}
	cmd := exec.CommandContext(ctx, "mke2fs", append(args, "/proc/self/fd/3")...)
	cmd.ExtraFiles, cmd.Env = []*os.File{disk}, []string{"LC_ALL=C"}
	if out, err := cmd.CombinedOutput(); bytes.Contains(out, []byte("Could not allocate")) {
		return "", app.Mark(app.ErrInvalid, fmt.Errorf("the files do not fit on a disk of %s: raise `disk` in torpor.toml", size))
	} else if err != nil {
		return "", fmt.Errorf("making a filesystem with mke2fs, from e2fsprogs: %w: %s", err, bytes.TrimSpace(out))
	}
	extents, err := overlay.DataExtents(disk)
	if err != nil {
		return "", err
	}
	id, _, err := r.store.Put(ctx, seeds.Image{Files: []seeds.Source{
		{Name: app.RootFile, Size: DiskSize(size), Data: disk, Changed: storeExtents(extents)},
	}})
	return id, err
}

// DiskSize rounds a size up to one that every VMM takes for a disk or for memory.
func DiskSize(size app.Size) int64 {
	const unit = 2 * app.MiB
	return int64((size + unit - 1) / unit * unit)
}
