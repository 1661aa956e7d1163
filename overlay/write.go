package overlay

import "fmt"

// WriteAt implements io.WriterAt. Blocks of zeros take no space. It does not extend the file.
func (f *File) WriteAt(p []byte, off int64) (int, error) {
	if err := f.write(p, off, noCache); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Zero makes n bytes read as zeros, and gives back the space that they took in the live layer.
func (f *File) Zero(off, n int64) error { return f.zero(off, n, noCache) }

func (f *File) write(p []byte, off int64, by cacheTag) error {
	part := func(e Extent) []byte { return p[e.Off-off:][:e.Len] }
	return f.change(off, int64(len(p)), by, part, func(layers chain, e Extent) error {
		return f.storeBlocks(layers, part(e), e.Off/BlockSize)
	})
}

func (f *File) zero(off, n int64, by cacheTag) error {
	part := func(e Extent) []byte { return zeroBlock[:e.Len] }
	return f.change(off, n, by, part, func(layers chain, e Extent) error {
		return f.zeroBlocks(layers, e.Off/BlockSize, (e.Off+e.Len)/BlockSize)
	})
}

func (f *File) checkRange(off, n int64) error {
	if size := f.Size(); off < 0 || n < 0 || n > size-off {
		return fmt.Errorf("overlay: %d bytes at offset %d are outside its %d bytes", n, off, size)
	}
	return nil
}

// change splits a range into whole blocks, which go to whole, and the parts of blocks at its
// ends, which are patched with the bytes that part gives.
func (f *File) change(off, n int64, by cacheTag, part func(Extent) []byte, whole func(chain, Extent) error) error {
	if err := f.checkRange(off, n); err != nil {
		return err
	}
	for end := off + n; off < end; {
		e := Extent{Off: off, Len: (end - off) / BlockSize * BlockSize}
		var err error
		if off%BlockSize != 0 || e.Len == 0 {
			e.Len = min(end-off, BlockSize-off%BlockSize)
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

// modify runs apply to change the content, which only the page cache that by names has seen.
func (f *File) modify(by cacheTag, apply func(chain) error) error {
	return f.exclusive(func(layers chain) error {
		if by != f.tag || by == noCache {
			f.tag = noCache
			if err := layers.live().storeTag(noCache); err != nil {
				return err
			}
		}
		return apply(layers)
	})
}

// exclusive runs apply as the only writer.
func (f *File) exclusive(apply func(chain) error) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	layers, err := f.hold()
	if err != nil {
		return err
	}
	defer layers.release()
	return apply(layers)
}

// patch writes part of one block.
func (f *File) patch(p []byte, off int64, by cacheTag) error {
	block, start := make([]byte, BlockSize), off/BlockSize*BlockSize
	// The base may be slow, so it is read before the lock is taken. A block that the layers
	// still lack afterwards has not changed meanwhile.
	layers, err := f.hold()
	if err != nil {
		return err
	}
	r, err := layers.runAt(start / BlockSize)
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
		return f.storeBlocks(layers, block, start/BlockSize)
	})
}

func (f *File) storeBlocks(layers chain, p []byte, from int64) error {
	for live := layers.live(); len(p) > 0; {
		zeros, n := isZero(p[:BlockSize]), BlockSize
		for n < len(p) && isZero(p[n:n+BlockSize]) == zeros {
			n += BlockSize
		}
		to := from + int64(n/BlockSize)
		var err error
		if zeros {
			err = f.zeroBlocks(layers, from, to)
		} else if err = live.file.write("write data", p[:n], dataStart+from*BlockSize); err == nil {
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
