package overlay

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"
)

// maxHeldBytes bounds the memory that one file may take while the host's disk is full.
const maxHeldBytes = 256 << 20

var errLost = errors.New("pages were lost while the host's disk was full or failing")

// An attachment is a File as the kernel's page cache uses it.
//
// The kernel takes a page for clean even if writing it back failed, and may drop it. Reading
// the File's older block then would silently corrupt the guest. So such pages are held here
// until the File takes them; past the limit they are remembered as lost, and reading one fails.
type attachment struct {
	file      *File
	tag       cacheTag
	wroteBack atomic.Bool

	mu        sync.Mutex       // guards the rest
	held      map[int64][]byte // by offset; nil if lost
	heldBytes int
}

// heldIn returns the held blocks that overlap a range. The caller holds a.mu.
func (a *attachment) heldIn(off, n int64) map[int64][]byte {
	if len(a.held) == 0 {
		return nil
	}
	found := map[int64][]byte{}
	for at := off / BlockSize * BlockSize; at < off+n && len(found) < len(a.held); at += BlockSize {
		if block, ok := a.held[at]; ok {
			found[at] = block
		}
	}
	return found
}

func (a *attachment) forget(at int64) {
	a.heldBytes -= len(a.held[at])
	delete(a.held, at)
}

func (a *attachment) read(p []byte, off int64) error {
	a.mu.Lock()
	held := a.heldIn(off, int64(len(p)))
	a.mu.Unlock()
	if _, err := a.file.ReadAt(p, off); err != nil {
		return err
	}
	for at, block := range held {
		if block == nil {
			return errLost
		}
		copy(p[max(at-off, 0):], block[max(off-at, 0):])
	}
	return nil
}

// writeBack takes whole pages from the kernel's cache.
func (a *attachment) writeBack(p []byte, off int64) error {
	a.wroteBack.Store(true)
	a.mu.Lock()
	for at := range a.heldIn(off, int64(len(p))) {
		a.forget(at)
	}
	a.mu.Unlock()
	err := a.file.write(p, off, a.tag)
	if err == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.held == nil {
		a.held = map[int64][]byte{}
	}
	if a.heldBytes+len(p) <= maxHeldBytes {
		a.heldBytes, err = a.heldBytes+len(p), nil
	}
	for at := 0; at < len(p); at += BlockSize {
		var block []byte
		if err == nil {
			block = bytes.Clone(p[at:min(at+BlockSize, len(p))])
		}
		a.held[off+int64(at)] = block
	}
	return err
}

// settle moves the held blocks of a range into the File.
func (a *attachment) settle(off, n int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for at, block := range a.heldIn(off, n) {
		if block == nil {
			return errLost
		}
		if err := a.file.write(block, at, a.tag); err != nil {
			return err
		}
		a.forget(at)
	}
	return nil
}

func (a *attachment) write(p []byte, off int64) error {
	if err := a.settle(off, int64(len(p))); err != nil {
		return err
	}
	return a.file.write(p, off, a.tag)
}

func (a *attachment) zero(off, n int64) error {
	if err := a.settle(off, n); err != nil {
		return err
	}
	return a.file.zero(off, n, a.tag)
}

func (a *attachment) flush() error {
	if err := a.settle(0, a.file.Size()); err != nil {
		return err
	}
	return a.file.Flush()
}
