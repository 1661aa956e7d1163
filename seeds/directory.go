package seeds

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// directory keeps objects as files. Each appears whole, by a rename from tmp.
type directory struct{ root string }

func openDirectory(root string) (*directory, error) {
	d := &directory{root}
	for _, dir := range []string{"tmp", manifestDir, packDir, refDir} {
		if err := makeDir(d.path(dir)); err != nil {
			return nil, err
		}
	}
	d.reserve()
	// Left by a crash. A young one may be another process's write.
	leftovers, err := d.list(context.Background(), "tmp/")
	for _, o := range leftovers {
		if time.Since(o.modified) > time.Hour {
			os.Remove(d.path(o.name))
		}
	}
	return d, err
}

func (d *directory) path(name string) string { return filepath.Join(d.root, name) }

func (d *directory) close() {}

func notFound(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", name, ErrNotFound)
	}
	return err
}

func contentVersion(data []byte) string { return fmt.Sprintf("%.16x", sha256.Sum256(data)) }

func (d *directory) get(_ context.Context, name string) ([]byte, string, error) {
	data, err := os.ReadFile(d.path(name))
	if err != nil {
		return nil, "", notFound(name, err)
	}
	return data, contentVersion(data), nil
}

func (d *directory) getRange(_ context.Context, name string, off, n int64) ([]byte, error) {
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil, notFound(name, err)
	}
	defer f.Close()
	data := make([]byte, n)
	if _, err = f.ReadAt(data, off); errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s is too short: %w", name, ErrCorrupt)
	}
	return data, err
}

func (d *directory) put(_ context.Context, name string, data []byte) error {
	return d.write(name, data, func(temp string) error { return os.Rename(temp, d.path(name)) })
}

func (d *directory) swap(ctx context.Context, name string, data []byte, version string) (string, error) {
	return contentVersion(data), d.write(name, data, func(temp string) error {
		return d.locked(func() error {
			_, current, err := d.get(ctx, name)
			if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			if current != version {
				return fmt.Errorf("%s: %w", name, ErrConflict)
			}
			if err := makeDir(filepath.Dir(d.path(name))); err != nil {
				return err
			}
			return os.Rename(temp, d.path(name))
		})
	})
}

// reserve sets space aside for the ledger, so that gc can run when the disk is full. It is taken
// again after each write to the ledger, the last of which comes after gc's deletions.
func (d *directory) reserve() {
	if f, err := os.OpenFile(d.path("reserve"), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_ = unix.Fallocate(int(f.Fd()), 0, 0, 512<<10)
		f.Close()
	}
}

func (d *directory) write(name string, data []byte, publish func(temp string) error) error {
	temp, err := writeTemp(d.path("tmp"), data)
	if name == ledgerName {
		defer d.reserve()
		if errors.Is(err, unix.ENOSPC) && os.Truncate(d.path("reserve"), 0) == nil {
			temp, err = writeTemp(d.path("tmp"), data)
		}
	}
	if err != nil {
		return err
	}
	if err = syncPath(temp); err == nil {
		err = publish(temp)
	}
	if err != nil {
		os.Remove(temp)
		return err
	}
	return ignoreMissing(syncPath(filepath.Dir(d.path(name)))) // it may have been removed already
}

// locked excludes other goroutines too, as each call opens a description of its own.
func (d *directory) locked(do func() error) error {
	f, err := os.OpenFile(d.path("lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", f.Name(), err)
	}
	defer func() { _ = unix.Flock(int(f.Fd()), unix.LOCK_UN) }() // a child between fork and exec shares f
	return do()
}

func (d *directory) remove(_ context.Context, name string) error {
	dir := path.Dir(name)
	err := d.lockedForRefs(name, func() error {
		err := os.Remove(d.path(name))
		for strings.Count(dir, "/") > 1 && unix.Rmdir(d.path(dir)) == nil {
			dir = path.Dir(dir)
		}
		return err
	})
	if err == nil {
		err = syncPath(d.path(dir))
	}
	return ignoreMissing(err)
}

func (d *directory) list(ctx context.Context, prefix string) (found []object, err error) {
	// A missing top directory is a lost disk, not an empty listing.
	top, _, _ := strings.Cut(prefix, "/")
	err = d.lockedForRefs(prefix, func() error {
		found, err = d.walk(ctx, top+"/", prefix, nil)
		return err
	})
	return found, err
}

// lockedForRefs keeps swaps away. On some filesystems a listing can miss a file that is replaced during it.
func (d *directory) lockedForRefs(name string, do func() error) error {
	if strings.HasPrefix(name, refDir) {
		return d.locked(do)
	}
	return do()
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d *directory) walk(ctx context.Context, dir, prefix string, found []object) ([]object, error) {
	entries, err := os.ReadDir(d.path(dir))
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if entry.IsDir() && (strings.HasPrefix(name, prefix) || strings.HasPrefix(prefix, name+"/")) {
			if found, err = d.walk(ctx, name, prefix, found); err != nil {
				return nil, err
			}
		} else if strings.HasPrefix(name, prefix) {
			if info, err := entry.Info(); err == nil {
				found = append(found, object{name, info.Size(), info.ModTime()})
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return found, nil
}

// writeTemp leaves nothing behind if it fails.
func writeTemp(dir string, data []byte) (string, error) {
	f, err := os.CreateTemp(dir, "")
	if err != nil {
		return "", err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		os.Remove(f.Name())
	}
	return f.Name(), err
}

func syncPath(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// makeDir is a durable, owner-only MkdirAll.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncPath(parent)
}
