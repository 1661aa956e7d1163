package agent

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

const (
	// A volume is new while it holds only what mke2fs made. That directory is then removed,
	// because databases refuse to start in one that is not empty.
	newMark = "lost+found"
	// fillingMark takes its place during the first copy, so that a crash does not leave half of one.
	fillingMark = ".torpor-filling"
)

func (r *roots) mountVolume(v wire.Volume) error {
	if slices.Contains(r.volumes, v) {
		return nil
	}
	root, err := r.dirLocked(v.Root)
	if err != nil {
		return err
	}
	dir, err := r.disk(v.Disk)
	if err != nil {
		return err
	}
	if fresh, err := clearIfNew(dir); err != nil {
		return err
	} else if fresh {
		if err := r.fill(dir, root, v.Path); err != nil {
			return err
		}
	}
	r.volumes = append(r.volumes, v)
	return bindInto(root, []bind{{dir, v.Path}}, func() error { return nil })
}

// clearIfNew reports whether a volume is yet to be filled. If so, it holds only fillingMark.
func clearIfNew(dir string) (bool, error) {
	_, errNew := os.Lstat(filepath.Join(dir, newMark))
	_, errFilling := os.Lstat(filepath.Join(dir, fillingMark))
	if errNew != nil && errFilling != nil {
		return false, nil //nolint:nilerr // neither mark is there
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	if errFilling != nil {
		if len(entries) > 1 {
			return false, nil
		}
		return true, os.Rename(filepath.Join(dir, newMark), filepath.Join(dir, fillingMark))
	}
	for _, entry := range entries {
		if entry.Name() != fillingMark {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return true, err
}

// fill copies a mount point, with its owner and mode, into a new volume.
func (r *roots) fill(dir, root, path string) error {
	err := chrooted(root, func() error { _, err := os.Stat(path); return err })
	if errors.Is(err, fs.ErrNotExist) {
		r.unowned[root] = append(r.unowned[root], dir)
	} else {
		from, to := io.Pipe()
		defer from.Close()
		go func() { to.CloseWithError(chrooted(root, func() error { return archive(path, []string{"."}, to) })) }()
		if err := chrooted(dir, func() error { return extract("/", from) }); err != nil {
			return err
		}
	}
	if err := onDir(dir, unix.Syncfs); err != nil {
		return err
	}
	// The mark's removal must be on the disk before anything that the app writes.
	return errors.Join(os.RemoveAll(filepath.Join(dir, fillingMark)), onDir(dir, unix.Fsync))
}

// adopt gives a root's unowned volumes to its first user other than root, who could not write
// to them otherwise.
func (r *roots) adopt(root string, owner user) (err error) {
	if owner.uid == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, dir := range r.unowned[root] {
		err = errors.Join(err, os.Chown(dir, int(owner.uid), int(owner.gid)))
	}
	delete(r.unowned, root)
	return err
}
