package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/overlay"
	"torpor/seeds"
)

// ErrMemory marks a failure that concerns only an image's memory: its disks can still boot.
var ErrMemory = errors.New("its memory file is unusable")

// Files is an open image.
type Files struct {
	dir   Dir
	Image *Image
	open  map[string]*overlay.File
	bases []*seeds.Reader
	// Altered says that opening changed Image, so its ledger must be committed, after Flush.
	Altered bool

	ctx        context.Context // of the work in the background
	cancel     context.CancelFunc
	background sync.WaitGroup
	flattening sync.Mutex
}

// Open opens an image for a VM. It gives local layers to the files that have none.
func (d Dir) Open(ctx context.Context, img *Image) (*Files, error) {
	return d.open(ctx, img, func(string, File) bool { return true })
}

// openLocal opens only the files that differ from the store's, and leaves img as it is.
func (d Dir) openLocal(ctx context.Context, img *Image) (*Files, error) {
	return d.open(ctx, img, func(_ string, f File) bool { return f.local() })
}

func (d Dir) open(ctx context.Context, img *Image, wanted func(string, File) bool) (*Files, error) {
	fs := &Files{dir: d, Image: img, open: map[string]*overlay.File{}}
	fs.ctx, fs.cancel = context.WithCancel(context.Background())
	// Memory comes last. With the wrong store or a missing disk, it must not be given up for lost.
	for _, name := range append(slices.Collect(maps.Keys(img.WithoutMemory().Files)), app.MemoryFile) {
		f, has := img.Files[name]
		if !has || !wanted(name, f) {
			continue
		}
		if err := fs.openFile(ctx, name, f); err != nil {
			fs.Close()
			if name == app.MemoryFile && f.local() && isLoss(err) {
				return nil, fmt.Errorf("%w: %w", ErrMemory, err)
			}
			return nil, fmt.Errorf("opening its %s: %w", name, err)
		}
	}
	return fs, nil
}

// isLoss tells a file that will never open from trouble that may pass, such as the store's.
func isLoss(err error) bool {
	return slices.ContainsFunc([]error{os.ErrNotExist, overlay.ErrDamaged, seeds.ErrNotFound, seeds.ErrCorrupt}, func(loss error) bool { return errors.Is(err, loss) })
}

func (fs *Files) openFile(ctx context.Context, name string, f File) error {
	var base io.ReaderAt
	if f.Base != "" {
		r, err := fs.dir.store.Reader(ctx, f.Base, f.BaseName)
		if err != nil {
			return err
		}
		base, fs.bases = r, append(fs.bases, r)
	}
	path := fs.dir.filePath(fs.Image, name)
	if f.local() {
		file, err := overlay.Open(path, base)
		if err != nil {
			return err
		}
		fs.open[name] = file
		if file.Size() < f.Size {
			return file.Grow(f.Size)
		}
		return nil
	}
	if err := errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	file, err := overlay.Create(path, base, f.Size)
	if err != nil {
		return err
	}
	f.Line = app.NewID()
	fs.open[name], fs.Image.Files[name], fs.Altered = file, f, true
	return nil
}

// File returns one of the image's files.
func (fs *Files) File(name string) *overlay.File { return fs.open[name] }

// Flush makes every file durable.
func (fs *Files) Flush() error { return fs.flushBut("") }

// FlushDisks is Flush for a VM whose memory will not be used again.
func (fs *Files) FlushDisks() error { return fs.flushBut(app.MemoryFile) }

func (fs *Files) flushBut(skip string) error {
	var g errgroup.Group
	for name, f := range fs.open {
		if name != skip {
			g.Go(f.Flush)
		}
	}
	return g.Wait()
}

// NewMark describes the files as they are now.
func (fs *Files) NewMark() *Mark {
	m := &Mark{Time: time.Now(), Sizes: map[string]int64{}}
	for name, f := range fs.Image.Files {
		m.Sizes[name] = f.Size
	}
	return m
}

// Match returns why the open files are not those that the mark was written for.
func (fs *Files) Match(m *Mark) error {
	if len(m.Sizes) != len(fs.open) {
		return fmt.Errorf("%w: it was saved with other disks", ErrDamagedMark)
	}
	for name, f := range fs.open {
		if f.Size() != m.Sizes[name] {
			return fmt.Errorf("%w: its %s has %d bytes, not %d", ErrDamagedMark, name, f.Size(), m.Sizes[name])
		}
	}
	return nil
}

// Stream starts to fetch what the node's cache lacks, and reports whether there is any.
func (fs *Files) Stream() bool {
	missing := map[seeds.ID]bool{}
	for _, f := range fs.Image.Files {
		if f.Base != "" && !missing[f.Base] && !fs.dir.store.Cached(f.Base) {
			missing[f.Base] = true
			// A failure shows in the read that needs the data.
			fs.background.Go(func() { _ = fs.dir.store.Prefetch(fs.ctx, f.Base) })
		}
	}
	return len(missing) > 0
}

// Flatten shortens the files' chains of layers in the background.
func (fs *Files) Flatten() {
	if !fs.flattening.TryLock() {
		return
	}
	fs.background.Go(func() {
		defer fs.flattening.Unlock()
		for _, f := range fs.open {
			_ = f.Flatten(fs.ctx) // a long chain is only slower, and the next call tries again
		}
	})
}

// Close ends the background work and closes the files, without a flush.
func (fs *Files) Close() {
	fs.cancel()
	for _, r := range fs.bases {
		r.Close()
	}
	fs.background.Wait()
	for _, f := range fs.open {
		f.Close()
	}
}
