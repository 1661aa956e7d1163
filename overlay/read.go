package overlay

import (
	"fmt"
	"io"
)

// ReadAt implements io.ReaderAt. A slow base delays only the reads that need it.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fmt.Errorf("overlay: read at offset %d", off)
	}
	layers, err := f.hold()
	if err != nil {
		return 0, err
	}
	defer layers.release()
	n := int(min(int64(len(p)), max(f.Size()-off, 0)))
	if n > 0 {
		if err := layers.read(p[:n], off, f.readBase); err != nil {
			return 0, err
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// read fills p from the layers, and what they lack from below.
func (c chain) read(p []byte, off int64, below func([]byte, int64) error) error {
	end := off + int64(len(p))
	return c.walk(off/BlockSize, blocksIn(end), func(r run) error {
		start := max(r.from*BlockSize, off)
		part := p[start-off : min(r.to*BlockSize, end)-off]
		switch r.state {
		case stored:
			return r.layer.read(part, dataStart+start)
		case absent:
			return below(part, start)
		default:
			clear(part)
			return nil
		}
	})
}

// baseEnd is where the base can hold nothing more. Zeroing past it need not be recorded, which
// keeps the map small when a guest trims a disk far larger than its seed's.
func (f *File) baseEnd() int64 {
	if f.base == nil {
		return 0
	}
	if sized, ok := f.base.(interface{ Size() int64 }); ok {
		return min(f.baseSize, sized.Size())
	}
	return f.baseSize
}

func (f *File) readBase(p []byte, off int64) error {
	n := 0
	if want := min(int64(len(p)), f.baseEnd()-off); want > 0 {
		var err error
		// Only a bare EOF is the end: a wrapped one is a download that broke off.
		if n, err = f.base.ReadAt(p[:want], off); err != nil && err != io.EOF {
			return fmt.Errorf("read the overlay's base: %w", err)
		}
	}
	clear(p[n:])
	return nil
}
