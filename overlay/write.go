package overlay

import "fmt"

// origin says whether a write has passed through the kernel's cache of the front end's file.
type origin bool

const (
	fromHost     origin = false
	fromFrontEnd origin = true
)

// WriteAt implements io.WriterAt. Blocks of zeros take no space. It does not extend the file.
func (f *File) WriteAt(p []byte, off int64) (int, error) {
	if err := f.write(p, off, fromHost); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Zero makes n bytes read as zeros, and gives back the space that they took in the live layer.
func (f *File) Zero(off, n int64) error { return f.zero(off, n, fromHost) }

func (f *File) write(p []byte, off int64, by origin) error {
	part := func(e Extent) []byte { return p[e.Off-off:][:e.Len] }
	return f.change(off, int64(len(p)), by, part, func(layers chain, e Extent) error {
		return f.storeBlocks(layers, part(e), e.Off/blockSize)
	})
}

func (f *File) zero(off, n int64, by origin) error {
	part := func(e Extent) []byte { return zeroBlock[:e.Len] }
	return f.change(off, n, by, part, func(layers chain, e Extent) error {
		return f.zeroBlocks(layers, e.Off/blockSize, (e.Off+e.Len)/blockSize)
	})
}

// change splits a range into whole blocks, which go to whole, and the parts of blocks at its
// ends, which are patched with the bytes that part gives.
func (f *File) change(off, n int64, by origin, part func(Extent) []byte, whole func(chain, Extent) error) error {
	if size := f.Size(); off < 0 || n < 0 || n > size-off {
		return fmt.Errorf("overlay: %d bytes at offset %d are outside its %d bytes", n, off, size)
	}
	for end := off + n; off < end; {
		e := Extent{Off: off, Len: (end - off) / blockSize * blockSize}
		var err error
		if off%blockSize != 0 || e.Len == 0 {
			e.Len = min(end-off, blockSize-off%blockSize)
			err = f.patch(part(e), off, by)
		} else {
			err = f.modify(by, func(layers chain) error { return whole(layers, e) })
		}
		if err != nil {
			return err
		}
		off += e.Len
	}
	return nil
}

// modify runs apply as the only writer.
func (f *File) modify(by origin, apply func(chain) error) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	layers, err := f.hold()
	if err != nil {
		return err
	}
	defer layers.release()
	if by == fromHost {
		if err := f.clearTag(layers.live()); err != nil {
			return err
		}
	}
	return apply(layers)
}

// patch writes part of one block.
func (f *File) patch(p []byte, off int64, by origin) error {
	block, start := make([]byte, blockSize), off/blockSize*blockSize
	// The base may be slow, so it is read before the lock is taken. A block that the layers
	// still lack afterwards has not changed meanwhile.
	layers, err := f.hold()
	if err != nil {
		return err
	}
	r, err := layers.runAt(start / blockSize)
	layers.release()
	if err == nil && r.state == absent {
		err = f.readBase(block, start)
	}
	if err != nil {
		return err
	}
	return f.modify(by, func(layers chain) error {
		if err := layers.read(block, start, func([]byte, int64) error { return nil }); err != nil {
			return err
		}
		copy(block[off-start:], p)
		return f.storeBlocks(layers, block, start/blockSize)
	})
}

func (f *File) storeBlocks(layers chain, p []byte, from int64) error {
	for live := layers.live(); len(p) > 0; {
		zeros, n := isZero(p[:blockSize]), blockSize
		for n < len(p) && isZero(p[n:n+blockSize]) == zeros {
			n += blockSize
		}
		to := from + int64(n/blockSize)
		var err error
		if zeros {
			err = f.zeroBlocks(layers, from, to)
		} else if err = live.file.write("write data", p[:n], dataStart+from*blockSize); err == nil {
			err = live.mark(from, to, stored)
		}
		if err != nil {
			return err
		}
		p, from = p[n:], to
	}
	return nil
}

// zeroBlocks leaves alone what is known to be zero, so that a guest which trims its free
// space again changes nothing.
func (f *File) zeroBlocks(layers chain, from, to int64) error {
	live := layers.live()
	return layers.walk(from, to, func(r run) error {
		if r.state == absent {
			r.to = min(r.to, blocksIn(f.baseEnd()))
		}
		if r.state == zeroed {
			return nil
		}
		if err := live.mark(r.from, r.to, zeroed); err != nil || r.layer != live {
			return err
		}
		// The hole may be durable before the map is: it reads as the zeros that were asked
		// for. If it cannot be made, only space is lost.
		_ = live.file.punch("punch data", r.inFile())
		return nil
	})
}

// inFile is where a layer's file keeps the run.
func (r run) inFile() Extent {
	e := r.extent()
	e.Off += dataStart
	return e
}
