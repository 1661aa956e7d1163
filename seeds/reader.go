package seeds

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
)

// Reader reads one file of an image, and keeps the image from gc until it is closed.
type Reader struct {
	store   *Store
	id      ID
	file    *file
	entries []atomic.Pointer[entry] // one for each pack, acquired at its first read

	life   context.Context // ends at Close
	cancel context.CancelFunc
	mu     sync.RWMutex // held shared by reads, so that Close comes after them
	closed bool
}

// Reader opens a file. ctx bounds only the opening.
func (s *Store) Reader(ctx context.Context, id ID, name string) (*Reader, error) {
	m, err := s.Manifest(ctx, id)
	if err != nil {
		return nil, err
	}
	f := m.file(name)
	if f == nil {
		return nil, fmt.Errorf("file %q of manifest %s: %w", name, id, ErrNotFound)
	}
	r := &Reader{store: s, id: id, file: f, entries: make([]atomic.Pointer[entry], len(m.packs))}
	r.life, r.cancel = context.WithCancel(s.life)
	s.holds.use(id.name(), 1)
	return r, nil
}

// Size is the file's length.
func (r *Reader) Size() int64 { return r.file.size }

// ReadAt waits for what is not cached, through a failing store too, until Close or the read deadline.
func (r *Reader) ReadAt(p []byte, off int64) (int, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.closed {
		return 0, fs.ErrClosed
	}
	if off < 0 {
		return 0, fmt.Errorf("read at offset %d: %w", off, fs.ErrInvalid)
	}
	n := int(min(int64(len(p)), max(r.file.size-off, 0)))
	if err := r.fill(r.life, p[:n], off); err != nil {
		return 0, fmt.Errorf("read %s of manifest %.12s: %w", r.file.name, r.id, err)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// fill reads zeros past the end of the file.
func (r *Reader) fill(ctx context.Context, p []byte, off int64) error {
	want := Extent{off, int64(len(p))}
	done := int64(0)
	for _, piece := range r.file.from(off) {
		part := piece.clip(want)
		if part.Len <= 0 {
			break
		}
		clear(p[done : part.Off-off])
		done = part.end() - off
		into, at := p[part.Off-off:done], piece.inPack(part.Off)
		if !r.entry(piece.chunk.pack).read(into, at) {
			if err := r.store.demand(ctx, piece.chunk, into, at); err != nil {
				return err
			}
		}
	}
	clear(p[done:])
	return nil
}

// inPack turns an offset in the file into one in the decompressed pack.
func (p piece) inPack(off int64) int64 { return p.chunk.plain().Off + p.skip + off - p.Off }

// cachedBlock reports whether the block at off is stored and could be read without a fetch.
func (r *Reader) cachedBlock(block []byte, off int64) bool {
	pieces := r.file.from(off)
	return len(pieces) > 0 && pieces[0].Off <= off && r.entry(pieces[0].chunk.pack).read(block, pieces[0].inPack(off))
}

func (r *Reader) entry(p *pack) *entry {
	slot := &r.entries[p.index]
	if slot.Load() == nil {
		if e := r.store.cache.acquire(p.key()); !slot.CompareAndSwap(nil, e) {
			r.store.cache.release(e)
		}
	}
	return slot.Load()
}

// Close fails the reads that are waiting for the store.
func (r *Reader) Close() error {
	r.cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil
	}
	r.closed = true
	for i := range r.entries {
		if e := r.entries[i].Load(); e != nil {
			r.store.cache.release(e)
		}
	}
	r.store.holds.use(r.id.name(), -1)
	return nil
}
