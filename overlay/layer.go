package overlay

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
)

// A layer file is sparse: a header, the block map, then each block at its own offset.
const (
	// MaxSize is the size of the largest overlay.
	MaxSize = 4 << 40

	layerMagic = "TORPORLY"
	tagStart   = 512
	mapStart   = 1 << 20
	dataStart  = mapStart + MaxSize/pageBlocks
)

func blocksIn(size int64) int64 { return (size + BlockSize - 1) / BlockSize }

func layerLength(size int64) int64 { return dataStart + blocksIn(size)*BlockSize }

var zeroBlock [BlockSize]byte

func isZero(block []byte) bool { return bytes.Equal(block, zeroBlock[:len(block)]) }

type layer struct {
	name string
	seq  uint64
	size int64 // changed only by Grow
	dir  directory
	file diskFile
	tag  cacheTag // as in the header

	refs    atomic.Int32
	retired atomic.Bool // no manifest names it: the last release removes it

	flushing sync.Mutex // orders flushes, and guards broken
	broken   error

	mu       sync.Mutex // guards the rest
	pages    map[int64]*mapPage
	dirty    map[int64]bool // pages that differ from the file's
	complete bool           // a page that is not in pages is empty
	used     bool           // some block is not absent
	unsynced bool
}

func newLayer(dir directory, file diskFile, info layerInfo) *layer {
	l := &layer{
		name: info.Name, seq: info.Seq, size: info.Size, dir: dir, file: file,
		pages: map[int64]*mapPage{}, dirty: map[int64]bool{},
	}
	l.refs.Store(1)
	return l
}

func (l *layer) header() []byte {
	return append(binary.LittleEndian.AppendUint32([]byte(layerMagic), formatVersion), l.name...)
}

func createLayer(dir directory, seq uint64, size int64) (*layer, error) {
	info := layerInfo{Name: rand.Text()[:26] + layerSuffix, Seq: seq, Size: size}
	file, err := dir.create("create layer", info.Name)
	if err != nil {
		return nil, err
	}
	l := newLayer(dir, file, info)
	l.complete, l.unsynced = true, true
	if err = file.write("write layer header", l.header(), 0); err == nil {
		err = file.truncate("size layer", layerLength(size))
	}
	if err != nil {
		l.discard()
		return nil, err
	}
	return l, nil
}

func openLayer(dir directory, info layerInfo) (*layer, error) {
	file, err := dir.open(info.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged("layer %s is missing", info.Name)
	} else if err != nil {
		return nil, err
	}
	l := newLayer(dir, file, info)
	if err := l.check(); err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

func (l *layer) check() error {
	head := make([]byte, tagStart+len(l.tag))
	if err := l.read(head, 0); err != nil {
		return err
	}
	if rest, ok := bytes.CutPrefix(head, []byte(layerMagic)); ok && binary.LittleEndian.Uint32(rest) > formatVersion {
		return ErrNewer
	} else if !bytes.HasPrefix(head, l.header()) {
		return damaged("layer %s has the wrong header", l.name)
	}
	l.tag = cacheTag(head[tagStart:])
	length, err := l.file.length()
	if err == nil && length < layerLength(l.size) {
		return damaged("layer %s is cut short", l.name)
	}
	return err
}

func (l *layer) read(p []byte, off int64) error {
	_, err := l.file.ReadAt(p, off)
	if errors.Is(err, io.EOF) {
		return damaged("layer %s is cut short", l.name)
	}
	return err
}

// isUsed reports whether the layer may say anything about any block.
func (l *layer) isUsed() (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.used || l.complete {
		return l.used, nil
	}
	written, err := l.file.extents(mapStart, dataStart)
	l.used = len(written) > 0
	return l.used, err
}

// markUnsynced makes the next flush sync the file.
func (l *layer) markUnsynced() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsynced = true
}

// isFlushed reports whether the file holds all that the layer does.
func (l *layer) isFlushed() bool {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.dirty) == 0 && l.broken == nil
}

// flush makes the layer durable. A block's data is durable before the bit that uncovers it
// is written, so this takes two syncs, or one if blocks were only overwritten.
func (l *layer) flush() error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	unsynced := l.unsynced
	pages := make(map[int64][]byte, len(l.dirty))
	for index := range l.dirty {
		pages[index] = l.pages[index].encode()
	}
	clear(l.dirty)
	l.unsynced = false
	l.mu.Unlock()

	if !unsynced {
		return l.broken
	}
	if err := l.sync("sync data"); err != nil || len(pages) == 0 {
		return err
	}
	for index, raw := range pages {
		if err := l.file.write("write map", raw, mapStart+index*BlockSize); err != nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			for index := range pages {
				l.dirty[index], l.unsynced = true, true
			}
			return err
		}
	}
	return l.sync("sync map")
}

// sync fails for ever once it has failed: the kernel has dropped the pages that it could not
// write, and would report success the next time.
func (l *layer) sync(label string) error {
	if l.broken == nil {
		if err := l.file.sync(label); err != nil {
			l.broken = fmt.Errorf("writes were lost by the host's disk: %w", err)
		}
	}
	return l.broken
}

func (l *layer) release() {
	if l.refs.Add(-1) > 0 {
		return
	}
	if l.retired.Load() {
		_ = l.dir.remove("remove layer", l.name) // the next Open finds what is left
	}
	l.file.Close()
}

func (l *layer) discard() {
	l.retired.Store(true)
	l.release()
}

func (c chain) live() *layer { return c[len(c)-1] }

func (c chain) frozen() chain { return c[: len(c)-1 : len(c)-1] }

func (c chain) retain() chain {
	for _, l := range c {
		l.refs.Add(1)
	}
	return c
}

func (c chain) release() {
	for _, l := range c {
		l.release()
	}
}

func (c chain) flush() error {
	for _, l := range c {
		if err := l.flush(); err != nil {
			return err
		}
	}
	return nil
}

func (c chain) manifest(baseSize int64) manifest {
	m := manifest{Size: c.live().size, BaseSize: baseSize}
	for _, l := range c {
		m.Layers = append(m.Layers, layerInfo{Name: l.name, Seq: l.seq, Size: l.size})
	}
	return m
}
