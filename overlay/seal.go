package overlay

import (
	"fmt"
	"io/fs"
	"slices"
	"sync"
)

// Frozen is the content of a File at one Seal.
type Frozen struct {
	file  *File
	size  int64
	added bool // the Seal froze the newest of layers

	mu       sync.RWMutex // keeps Release from closing layers that are in use
	layers   chain        // retained
	released bool
}

// PrepareSeal makes the next live layer, so that Seal need not.
func (f *File) PrepareSeal() error {
	return f.exclusive(func(layers chain) error {
		_, err := f.prepare(layers.live())
		return err
	})
}

// prepare does all of a Seal's I/O, and reports whether live has anything to freeze.
func (f *File) prepare(live *layer) (used bool, err error) {
	if f.next == nil {
		if f.next, err = createLayer(f.dir, live.seq+1, live.size); err != nil {
			return false, err
		}
	}
	return live.isUsed()
}

// Seal freezes the live layer and starts an empty one. It syncs nothing, and an unchanged file
// adds no layer. The result must be released.
func (f *File) Seal() (*Frozen, error) {
	var z *Frozen
	err := f.exclusive(func(layers chain) error {
		used, err := f.prepare(layers.live())
		if err != nil {
			return err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if used {
			// A killed process may have left writes that it never synced.
			layers.live().markUnsynced()
			f.layers, f.next = append(slices.Clip(f.layers), f.next), nil
		}
		z = &Frozen{file: f, size: f.Size(), added: used, layers: f.layers.frozen().retain()}
		return nil
	})
	return z, err
}

// NewBytes is how much data is in the layer that this Seal froze.
func (z *Frozen) NewBytes() int64 {
	z.mu.RLock()
	defer z.mu.RUnlock()
	if !z.added || z.released {
		return 0
	}
	newest := z.layers[len(z.layers)-1]
	bytes, _ := chain{newest}.storedBytes(z.size) // a figure for display: reads report damage
	return bytes[newest]
}

// Release closes the frozen layers, unless others still use them.
func (z *Frozen) Release() {
	z.mu.Lock()
	defer z.mu.Unlock()
	if !z.released {
		z.layers.release()
		z.released = true
	}
}

// Link durably makes dir an overlay with the frozen content, on the same base. Layers are
// shared by hard links, or copied if dir is on another filesystem.
func (z *Frozen) Link(dir string) error {
	z.mu.RLock()
	defer z.mu.RUnlock()
	if err := z.link(dir); err != nil {
		return fmt.Errorf("link overlay %s: %w", dir, err)
	}
	return nil
}

func (z *Frozen) link(path string) error {
	if z.released {
		return fs.ErrClosed
	}
	if err := z.layers.flush(); err != nil {
		return err
	}
	var seq uint64
	if len(z.layers) > 0 {
		seq = z.layers[len(z.layers)-1].seq
	}
	if err := z.file.commitSeal(seq); err != nil {
		return err
	}
	dir, strays, err := claimDir(z.file.disk, path)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, name := range strays {
		if err := dir.remove("remove stray", name); err != nil {
			return err
		}
	}
	for _, l := range z.layers {
		if err := l.shareWith(dir); err != nil {
			return err
		}
	}
	live, err := createLayer(dir, seq+1, z.size)
	if err != nil {
		return err
	}
	defer live.release()
	if err := live.flush(); err != nil {
		return err
	}
	return publish(dir, append(slices.Clip(z.layers), live).manifest(z.file.baseSize), true, nil)
}

// commitSeal makes sure that no later Open takes layer seq for the live one, and writes to it
// under those who share it.
func (f *File) commitSeal(seq uint64) error {
	f.committing.Lock()
	defer f.committing.Unlock()
	if !f.uncertain && f.committed.live().seq > seq {
		return nil
	}
	return f.commit()
}

func (l *layer) shareWith(dir directory) error {
	if dir.link("link layer", l.file, l.name) == nil {
		return nil
	}
	// Another filesystem, too many links, or a layer whose last name is gone.
	extents, err := l.file.extents(0, layerLength(l.size))
	if err != nil {
		return err
	}
	duplicate, err := dir.create("create copy", l.name)
	if err != nil {
		return err
	}
	defer duplicate.Close()
	if err := duplicate.truncate("size copy", layerLength(l.size)); err != nil {
		return err
	}
	for _, e := range extents {
		if err := duplicate.copyFrom("copy layer", l.file, e); err != nil {
			return err
		}
	}
	return duplicate.sync("sync copy")
}
