package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"torpor/app"
)

const stagingDir = ".restoring"

// Restore makes an empty or missing directory that of the given node. fill writes its content
// into another directory, from which it is moved if that succeeds. Otherwise nothing changes.
func Restore(path, node string, key app.Key, fill func(dir string) error) (err error) {
	_, missing := os.Stat(path)
	d, err := openLocked(path)
	if err != nil {
		return err
	}
	defer d.Close()
	names, err := d.lock.Readdirnames(0)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(names, func(name string) bool { return name != stagingDir && name != "lost+found" }) {
		return fmt.Errorf("%s is not empty: move it away, or restore into another --data", d.path)
	}
	staging := d.Path(stagingDir)
	defer func() {
		if os.RemoveAll(staging); err != nil && errors.Is(missing, fs.ErrNotExist) {
			os.Remove(d.path)
		}
	}()
	if err := os.RemoveAll(staging); err != nil { // of a restore that was killed
		return err
	}
	if err := os.Mkdir(staging, 0o700); err != nil {
		return err
	}
	if err := fill(staging); err != nil {
		return err
	}
	d.Node, d.Key = node, key
	return d.adopt(staging)
}

// adopt moves the content last, so that no server finds it without its node name and key.
func (d *Dir) adopt(staging string) error {
	entries, err := os.ReadDir(staging)
	if err != nil {
		return err
	}
	if err := errors.Join(d.lock.Chmod(0o700), d.writeKey(d.Key), d.Commit()); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Rename(filepath.Join(staging, entry.Name()), d.Path(entry.Name())); err != nil {
			return err
		}
	}
	return d.lock.Sync()
}
