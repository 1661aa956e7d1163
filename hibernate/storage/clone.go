package storage

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/overlay"
)

// Sealed is the content of an image at one instant.
type Sealed struct {
	image  *Image
	frozen map[string]*overlay.Frozen
}

// PrepareSeal does the part of Seal that need not happen while the guest stands still.
func (fs *Files) PrepareSeal() error {
	for _, f := range fs.open {
		if err := f.PrepareSeal(); err != nil {
			return err
		}
	}
	return nil
}

// Seal freezes the files' content. It does no slow I/O.
func (fs *Files) Seal() (*Sealed, error) { return fs.sealBut("") }

// SealDisks is Seal without the memory.
func (fs *Files) SealDisks() (*Sealed, error) { return fs.sealBut(app.MemoryFile) }

func (fs *Files) sealBut(skip string) (*Sealed, error) {
	s := &Sealed{image: fs.Image.Copy(), frozen: map[string]*overlay.Frozen{}}
	for name, f := range fs.open {
		if name == skip {
			continue
		}
		frozen, err := f.Seal()
		if err != nil {
			s.Release()
			return nil, err
		}
		s.frozen[name] = frozen
	}
	return s, nil
}

// DiskBytes is the disk data that is new since the seal before.
func (s *Sealed) DiskBytes() int64 {
	var total int64
	for name, frozen := range s.frozen {
		if name != app.MemoryFile {
			total += frozen.NewBytes()
		}
	}
	return total
}

// Link makes a new, durable image of the sealed content in dst, which may be another app's.
// Unless the mark has a snapshot, or is in the store, the memory is left out.
func (s *Sealed) Link(dst Dir, mark *Mark) (*Image, error) {
	img := s.image.Copy()
	if img.MarkIn == "" && mark.Snapshot == nil {
		delete(img.Files, app.MemoryFile)
	}
	var g errgroup.Group
	for name, frozen := range s.frozen {
		if _, kept := img.Files[name]; kept {
			path := dst.filePath(img, name)
			g.Go(func() error {
				if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
					return err
				}
				return frozen.Link(path)
			})
		}
	}
	if img.MarkIn == "" {
		g.Go(func() error { return dst.WriteMark(img, mark) })
	}
	if err := g.Wait(); err != nil {
		return nil, errors.Join(err, dst.Discard(img))
	}
	return img, nil
}

// Release lets go of the frozen layers.
func (s *Sealed) Release() {
	for _, frozen := range s.frozen {
		frozen.Release()
	}
	s.frozen = nil
}

// SealAtRest seals an image that no VM has open, and returns it with its mark. If it has no
// usable snapshot, the mark is a new one for the disks alone. done closes what was opened.
func (d Dir) SealAtRest(ctx context.Context, img *Image) (s *Sealed, mark *Mark, done func(), err error) {
	if mark, err = d.markIfAny(ctx, img); err != nil {
		return nil, nil, nil, err
	}
	var fs *Files
	if mark != nil && mark.Snapshot != nil {
		fs, err = d.openLocal(ctx, img)
	}
	if fs == nil && (mark == nil || mark.Snapshot == nil || errors.Is(err, ErrMemory)) {
		if fs, err = d.openLocal(ctx, img.WithoutMemory()); err == nil && (mark == nil || mark.Snapshot != nil) {
			mark = fs.NewMark()
		}
	}
	if err != nil {
		return nil, nil, nil, err
	}
	if err = fs.PrepareSeal(); err == nil {
		s, err = fs.Seal()
	}
	if err != nil {
		fs.Close()
		return nil, nil, nil, err
	}
	return s, mark, func() { s.Release(); fs.Close() }, nil
}

// Clone copies an image that no VM has open into dst.
func (d Dir) Clone(ctx context.Context, img *Image, dst Dir) (*Image, error) {
	s, mark, done, err := d.SealAtRest(ctx, img)
	if err != nil {
		return nil, err
	}
	defer done()
	return s.Link(dst, mark)
}

// Keep reduces an image that is in no ledger to the files that pass, for a boot.
func (d Dir) Keep(img *Image, pass func(name string) bool) error {
	img.MarkIn = ""
	errs := []error{os.RemoveAll(d.markPath(img))}
	for name := range img.Files {
		if name == app.MemoryFile || !pass(name) {
			delete(img.Files, name)
			errs = append(errs, os.RemoveAll(d.filePath(img, name)))
		}
	}
	return errors.Join(errs...)
}

// DiscardMemory deletes the memory of an image whose ledger entry has none.
func (d Dir) DiscardMemory(img *Image) error { return os.RemoveAll(d.filePath(img, app.MemoryFile)) }
