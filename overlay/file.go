package overlay

import (
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// File is a base with layers of changed blocks on top. It is safe for concurrent use. Its
// directory may be renamed while it is open, but only one File may write to it.
type File struct {
	disk     disk
	dir      directory
	base     io.ReaderAt
	baseSize int64
	size     atomic.Int64

	// The locks are taken in this order.
	flattening sync.Mutex

	committing sync.Mutex // held across syncs; guards the next three
	committed  chain      // as in the durable manifest, retained; nil if there is none
	uncertain  bool       // the manifest on disk may not be durable
	strays     []string   // files to remove after the next commit

	writing sync.Mutex // orders writes and seals, and is never held across a read of the base
	next    *layer     // the prepared live layer
	tag     cacheTag

	mu     sync.Mutex // guards layers, briefly
	layers chain      // retained; nil once closed
}

func checkSize(size int64) error {
	if size < 0 || size > MaxSize {
		return fmt.Errorf("an overlay cannot have %d bytes: the limit is 4 TiB", size)
	}
	return nil
}

// Create makes an overlay that reads as base, which may be nil or shorter than size: the rest
// is zeros. Nothing is synced: until the first Flush, Open reports fs.ErrNotExist.
func Create(dir string, base io.ReaderAt, size int64) (*File, error) {
	f, err := create(hostDisk{}, dir, base, size)
	if err != nil {
		return nil, fmt.Errorf("create overlay %s: %w", dir, err)
	}
	return f, nil
}

func create(d disk, path string, base io.ReaderAt, size int64) (*File, error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	dir, strays, err := claimDir(d, path)
	if err != nil {
		return nil, err
	}
	live, err := createLayer(dir, 1, size)
	if err != nil {
		dir.Close()
		return nil, err
	}
	f := &File{disk: d, dir: dir, base: base, baseSize: size, layers: chain{live}, strays: strays, uncertain: true}
	f.size.Store(size)
	return f, nil
}

// claimDir makes a directory for a new overlay, and lists what an unfinished one left in it.
func claimDir(d disk, path string) (dir directory, strays []string, err error) {
	if err := d.makeDir("make directory", path); err != nil {
		return nil, nil, err
	}
	if dir, err = d.openDir(path); err != nil {
		return nil, nil, err
	}
	names, err := dir.list()
	if slices.Contains(names, manifestName) {
		err = fs.ErrExist
	}
	if err != nil {
		dir.Close()
		return nil, nil, err
	}
	return dir, straysAmong(names, nil), nil
}

func straysAmong(names []string, layers chain) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		ours := name == pendingName || strings.HasSuffix(name, layerSuffix)
		return !ours || slices.ContainsFunc(layers, func(l *layer) bool { return l.name == name })
	})
}

// Open opens an overlay on the base that it was created with. The error is fs.ErrNotExist if
// dir holds none, and otherwise may be ErrDamaged or ErrNewer.
func Open(dir string, base io.ReaderAt) (*File, error) {
	f, err := open(hostDisk{}, dir, base)
	if err != nil {
		return nil, fmt.Errorf("open overlay %s: %w", dir, err)
	}
	return f, nil
}

func open(d disk, path string, base io.ReaderAt) (*File, error) {
	dir, err := d.openDir(path)
	if err != nil {
		return nil, err
	}
	f := &File{disk: d, dir: dir, base: base}
	if err := f.load(); err != nil {
		f.layers.release()
		dir.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) load() error {
	m, err := readManifest(f.dir)
	if err != nil {
		return err
	}
	for _, info := range m.Layers {
		l, err := openLayer(f.dir, info)
		if err != nil {
			return err
		}
		f.layers = append(f.layers, l)
	}
	names, err := f.dir.list()
	if err != nil {
		return err
	}
	f.strays = straysAmong(names, f.layers)
	f.uncertain = len(f.strays) > 0
	f.baseSize, f.tag, f.committed = m.BaseSize, f.layers.live().tag, f.layers.retain()
	f.size.Store(m.Size)
	return nil
}

// hold returns the layers, which stay open until they are released.
func (f *File) hold() (chain, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.layers == nil {
		return nil, fs.ErrClosed
	}
	return f.layers.retain(), nil
}

// Size is the length in bytes.
func (f *File) Size() int64 { return f.size.Load() }

// Close does not flush: what was not flushed may be lost, as in a power cut.
func (f *File) Close() error {
	f.committing.Lock()
	defer f.committing.Unlock()
	f.writing.Lock()
	defer f.writing.Unlock()
	f.mu.Lock()
	layers := f.layers
	f.layers = nil
	f.mu.Unlock()
	if layers == nil {
		return nil
	}
	f.saveTag(layers)
	if f.next != nil {
		f.next.discard()
	}
	layers.release()
	f.committed.release()
	return f.dir.Close()
}
