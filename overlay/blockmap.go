package overlay

import (
	"encoding/binary"
	"maps"
	"math/bits"
	"slices"
)

const (
	wordBlocks = 64
	pageWords  = BlockSize / 16
	pageBlocks = pageWords * wordBlocks
)

// A word holds the two bitmaps for 64 blocks. They are stored side by side, in one sector,
// so that a torn write leaves each block in its old state or its new one.
type word struct{ data, zero uint64 }

// A mapPage describes 64 MiB. Pages are read when first needed, which is why opening a
// layer costs the same at any size.
type mapPage [pageWords]word

// state is what a layer knows of a block.
type state uint8

const (
	absent state = iota // ask the layer below
	stored
	zeroed
)

// page returns a page of the map, or nil if it is empty. The caller holds l.mu.
func (l *layer) page(index int64) (*mapPage, error) {
	page, loaded := l.pages[index]
	if loaded || l.complete {
		return page, nil
	}
	raw := make([]byte, BlockSize)
	if err := l.read(raw, mapStart+index*BlockSize); err != nil {
		return nil, err
	}
	if !isZero(raw) {
		page = new(mapPage)
		for i := range page {
			w := word{binary.LittleEndian.Uint64(raw[i*16:]), binary.LittleEndian.Uint64(raw[i*16+8:])}
			if w.data&w.zero != 0 {
				return nil, damaged("layer %s has an impossible bitmap", l.name)
			}
			page[i] = w
		}
	}
	l.pages[index] = page
	return page, nil
}

func (p *mapPage) encode() []byte {
	raw := make([]byte, 0, BlockSize)
	for _, w := range p {
		raw = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(raw, w.data), w.zero)
	}
	return raw
}

func (l *layer) word(block int64) (word, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	page, err := l.page(block / pageBlocks)
	if page == nil {
		return word{}, err
	}
	return page[block%pageBlocks/wordBlocks], nil
}

// mark gives blocks [from, to) a state other than absent.
func (l *layer) mark(from, to int64, s state) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for from < to {
		index := from / pageBlocks
		page, err := l.page(index)
		if err != nil {
			return err
		} else if page == nil {
			page = new(mapPage)
			l.pages[index] = page
		}
		n := min(to-from, wordBlocks-from%wordBlocks)
		mask := ^uint64(0) >> (wordBlocks - n) << (from % wordBlocks)
		w := &page[from%pageBlocks/wordBlocks]
		next := word{w.data | mask, w.zero &^ mask}
		if s == zeroed {
			next = word{w.data &^ mask, w.zero | mask}
		}
		if next != *w {
			*w, l.dirty[index], l.used = next, true, true
		}
		l.unsynced = true
		from += n
	}
	return nil
}

// pageIndexes lists the pages that may not be empty, in any order and with repeats.
func (l *layer) pageIndexes() ([]int64, error) {
	l.mu.Lock()
	indexes := slices.Collect(maps.Keys(l.pages))
	l.mu.Unlock()
	written, err := l.file.extents(mapStart, dataStart)
	for _, e := range written {
		for off := e.Off; off < e.Off+e.Len; off += BlockSize {
			indexes = append(indexes, (off-mapStart)/BlockSize)
		}
	}
	return indexes, err
}

// A chain is a stack of layers, oldest first. One that others can see is never modified.
type chain []*layer

// A run is blocks [from, to), all decided by one layer, or by none if they are absent.
type run struct {
	from, to int64
	state    state
	layer    *layer
}

func (r run) extent() Extent {
	return Extent{Off: r.from * BlockSize, Len: (r.to - r.from) * BlockSize}
}

// runAt returns the run that starts at block, up to the end of its word.
func (c chain) runAt(block int64) (run, error) {
	r, shift := run{from: block}, block%wordBlocks
	alike := ^uint64(0) >> shift
	for i := len(c) - 1; i >= 0 && r.state == absent; i-- {
		w, err := c[i].word(block)
		if err != nil {
			return r, err
		}
		switch data, zero := w.data>>shift, w.zero>>shift; {
		case data&1 != 0:
			r.state, r.layer, alike = stored, c[i], alike&data
		case zero&1 != 0:
			r.state, r.layer, alike = zeroed, c[i], alike&zero
		default:
			alike &^= data | zero
		}
	}
	r.to = block + int64(bits.TrailingZeros64(^alike))
	return r, nil
}

// walk visits blocks [from, to) in order, in the longest runs.
func (c chain) walk(from, to int64, visit func(run) error) error {
	current := run{from: from, to: from}
	for current.to < to {
		next, err := c.runAt(current.to)
		if err != nil {
			return err
		}
		if next.state != current.state || next.layer != current.layer {
			if current.from < current.to {
				if err := visit(current); err != nil {
					return err
				}
			}
			current = next
		}
		current.to = min(next.to, to)
	}
	if current.from == current.to {
		return nil
	}
	return visit(current)
}

// scan visits in order the runs that are not absent, at a cost that follows what was written.
func (c chain) scan(size int64, visit func(run) error) error {
	var indexes []int64
	for _, l := range c {
		more, err := l.pageIndexes()
		if err != nil {
			return err
		}
		indexes = append(indexes, more...)
	}
	slices.Sort(indexes)
	for _, index := range slices.Compact(indexes) {
		err := c.walk(index*pageBlocks, min((index+1)*pageBlocks, blocksIn(size)), func(r run) error {
			if r.state == absent {
				return nil
			}
			return visit(r)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// storedBytes is how much data each layer contributes to the chain.
func (c chain) storedBytes(size int64) (map[*layer]int64, error) {
	total := map[*layer]int64{}
	return total, c.scan(size, func(r run) error {
		if r.state == stored {
			total[r.layer] += r.extent().Len
		}
		return nil
	})
}
