// Package storage keeps one app's files and marks, on local disk and in the store.
//
// An Image is a set of overlay files: memory, root disks and volumes. An app's Ledger names its
// live image and its checkpoints. Images share data by hard links, so each change to an app is
// made in a new image and takes effect when the ledger is committed.
package storage

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"torpor/overlay"
	"torpor/seeds"
)

// Root holds the directories of all apps on this node.
type Root struct {
	apps    string
	volumes string // may be on another disk
	scratch string
	store   *seeds.Store
}

// Open prepares dir, and removes the scratch files of a server that was killed.
// Volumes are kept with the other files unless volumeDir is given.
func Open(dir, volumeDir string, store *seeds.Store) (*Root, error) {
	r := &Root{apps: filepath.Join(dir, "apps"), volumes: volumeDir, scratch: filepath.Join(dir, "scratch"), store: store}
	if r.volumes == "" {
		r.volumes = r.apps
	}
	for _, scratch := range []string{r.scratch, filepath.Join(r.volumes, scratchVolumes)} {
		if err := os.RemoveAll(scratch); err != nil {
			return nil, err
		}
	}
	return r, errors.Join(os.MkdirAll(r.apps, 0o700), os.MkdirAll(r.volumes, 0o700), os.MkdirAll(r.scratch, 0o700))
}

const scratchVolumes = ".scratch"

// Dir is where one app's images are. It is made by the first thing written to it.
type Dir struct {
	id      string
	path    string
	volumes string
	store   *seeds.Store
}

// App returns an app's directory.
func (r *Root) App(id string) Dir {
	return Dir{id: id, path: filepath.Join(r.apps, id), volumes: filepath.Join(r.volumes, id), store: r.store}
}

// Scratch returns a directory that does not outlive the server.
func (r *Root) Scratch(id string) Dir {
	return Dir{id: id, path: filepath.Join(r.scratch, id), volumes: filepath.Join(r.volumes, scratchVolumes, id), store: r.store}
}

// TempFile returns a file that has no name, on the data disk.
func (r *Root) TempFile() (*os.File, error) {
	f, err := os.CreateTemp(r.scratch, "")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}

func (d Dir) filePath(img *Image, name string) string {
	if IsVolume(name) {
		return filepath.Join(d.volumes, img.ID, name)
	}
	return filepath.Join(d.path, img.ID, name)
}

// IsVolume tells a volume's file from memory and root disks.
func IsVolume(name string) bool { return strings.HasPrefix(name, "volume-") }

// Discard deletes the local files of an image, unless the ledger names them: a commit that
// reported a failure may have taken effect.
func (d Dir) Discard(img *Image) error {
	l, err := d.Load()
	if err != nil || l != nil && l.hasFiles(img.ID) {
		return err
	}
	return d.discard(img.ID)
}

func (d Dir) discard(id string) error {
	return errors.Join(os.RemoveAll(filepath.Join(d.path, id)), os.RemoveAll(filepath.Join(d.volumes, id)))
}

// Sweep deletes the images that an interrupted change left behind. None may be under way.
func (d Dir) Sweep(l *Ledger) error {
	for _, dir := range []string{d.path, d.volumes} {
		entries, _ := os.ReadDir(dir) // an app need not have either
		for _, entry := range entries {
			if entry.Name() != ledgerName && !l.hasFiles(entry.Name()) {
				if err := d.discard(entry.Name()); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// Remove deletes all of the directory.
func (d Dir) Remove() error { return errors.Join(os.RemoveAll(d.volumes), os.RemoveAll(d.path)) }

// Bytes is the local disk space that an image shares with no other.
func (d Dir) Bytes(img *Image) int64 {
	var total int64
	for name, f := range img.Files {
		if f.local() {
			total += overlay.OwnBytes(d.filePath(img, name))
		}
	}
	return total
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Modified is when the ledger was last committed.
func (d Dir) Modified() time.Time {
	info, err := os.Stat(filepath.Join(d.path, ledgerName))
	if err != nil {
		return time.Now()
	}
	return info.ModTime()
}
