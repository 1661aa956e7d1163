package seeds

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxOpenFiles bounds the cache's descriptors. Past it, a read opens and closes its file.
const maxOpenFiles = 2048

// entry is what the cache has of one pack or manifest.
type entry struct {
	cache *cache
	key   string
	users int
	used  int64

	mu       sync.RWMutex // guards segments and their paths; held shared across a read, so no file closes under one
	segments []*segment
}

// segment is one file: whole chunks that are neighbours in their pack.
type segment struct {
	Extent
	path string
	file atomic.Pointer[os.File]
}

func (e *entry) find(extent Extent) *segment {
	for _, seg := range e.segments {
		if seg.contains(extent) {
			return seg
		}
	}
	return nil
}

func (e *entry) has(extent Extent) bool {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.find(extent) != nil
}

func (e *entry) length() (n int64) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, seg := range e.segments {
		n = max(n, seg.end())
	}
	return n
}

// read reports whether it filled p. This is the page-fault path.
func (e *entry) read(p []byte, off int64) bool {
	e.mu.RLock()
	seg := e.find(Extent{off, int64(len(p))})
	if seg == nil {
		e.mu.RUnlock()
		return false
	}
	err := e.readSegment(seg, p, off-seg.Off)
	e.mu.RUnlock()
	if err != nil && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || errors.Is(err, unix.EIO)) {
		e.discard(seg)
	}
	return err == nil
}

func (e *entry) readSegment(seg *segment, p []byte, off int64) error {
	f := seg.file.Load()
	if f == nil {
		// os.Open would spend four more system calls on finding that the file cannot be polled.
		fd, err := unix.Open(seg.path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		f = os.NewFile(uintptr(fd), seg.path)
		if e.cache.open.Load() < maxOpenFiles && seg.file.CompareAndSwap(nil, f) {
			e.cache.open.Add(1)
		} else {
			defer f.Close()
		}
	}
	_, err := f.ReadAt(p, off)
	return err
}

func (e *entry) insert(seg *segment) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.segments = append(e.segments, seg)
}

// rename leaves a file in tmp if it fails, where it serves until the next start.
func (e *entry) rename(seg *segment, path string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.Contains(e.segments, seg) && os.Rename(seg.path, path) == nil {
		seg.path = path
	}
}

// closeFiles returns how many segments there are.
func (e *entry) closeFiles() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, seg := range e.segments {
		e.closeFile(seg)
	}
	return len(e.segments)
}

func (e *entry) closeFile(seg *segment) {
	if f := seg.file.Swap(nil); f != nil {
		f.Close()
		e.cache.open.Add(-1)
	}
}

func (e *entry) discard(seg *segment) { e.drop(func(s *segment) bool { return s == seg }) }

func (e *entry) clear() (freed int64) { return e.drop(func(*segment) bool { return true }) }

func (e *entry) drop(chosen func(*segment) bool) (freed int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.segments = slices.DeleteFunc(e.segments, func(seg *segment) bool {
		if !chosen(seg) {
			return false
		}
		e.closeFile(seg)
		os.Remove(seg.path)
		freed += roundUp(seg.Len)
		return true
	})
	e.cache.size.Add(-freed)
	return freed
}
