package seeds

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
)

var zeroBlock [blockSize]byte

// draft is a file on its way into a manifest. It starts with its base's pieces.
type draft struct {
	file
	put            *put
	base           *Reader // may be nil
	data           io.ReaderAt
	changed, zeros ranges

	// The outcome of a pass, until apply.
	replaced []Extent
	cuts     []*cut
}

func (d *draft) close() {
	if d.base != nil {
		d.base.Close()
	}
}

// read returns the file's new content.
func (d *draft) read(ctx context.Context, p []byte, off int64) (err error) {
	at := func(e Extent) []byte { return p[e.Off-off:][:e.Len] }
	d.changed.split(Extent{off, int64(len(p))}, func(part Extent, changed bool) {
		if changed {
			if n, readErr := d.data.ReadAt(at(part), part.Off); int64(n) < part.Len {
				err = cmp.Or(err, readErr, io.ErrUnexpectedEOF)
			}
			return
		}
		d.zeros.split(part, func(part Extent, zero bool) {
			if zero || d.base == nil {
				clear(at(part))
			} else if err == nil {
				err = d.base.fill(ctx, at(part), part.Off)
			}
		})
	})
	return err
}

func (d *draft) storeChanges(ctx context.Context) error {
	d.replaced = d.zeros.inward()
	partlyZero := d.zeros.outward().minus(d.replaced)
	blocks := union(d.changed.outward(), partlyZero)
	if blocks.bytes() >= packSize {
		d.put.indexManifests()
	}
	return d.store(ctx, blocks, true)
}

// store chunks some blocks, the hot ones first. With share, it reuses what the store has.
func (d *draft) store(ctx context.Context, blocks ranges, share bool) error {
	if len(blocks) == 0 {
		return nil
	}
	c := &chunker{draft: d, share: share, encoding: d.put.encodingFor(blocks.bytes())}
	window := make([]byte, min(blocks.bytes(), 256<<10))
	old := make([]byte, blockSize)
	hot, cold := blocks.partition(d.hot)
	for _, group := range []ranges{hot, cold} {
		for _, e := range group {
			for off := e.Off; off < e.end(); {
				data := window[:min(int64(len(window)), e.end()-off)]
				if err := cmp.Or(ctx.Err(), d.read(ctx, data, off)); err != nil {
					return err
				}
				for block := range slices.Chunk(data, blockSize) {
					if bytes.Equal(block, zeroBlock[:]) {
						d.replaced = appendBlock(d.replaced, off)
					} else if !share || d.base == nil || !d.base.cachedBlock(old, off) || !bytes.Equal(block, old) {
						d.replaced = appendBlock(d.replaced, off)
						c.add(ctx, block, off)
					}
					off += blockSize
				}
			}
		}
		c.endChunk()
	}
	c.endBatch(ctx)
	return ctx.Err()
}

// apply puts a pass's chunks in place of the pieces that it replaced.
func (d *draft) apply() {
	if len(d.replaced) == 0 {
		return
	}
	var added []piece
	for _, c := range d.cuts {
		var skip int64
		for _, e := range c.extents {
			added = append(added, piece{e, c.chunk, skip})
			skip += e.Len
		}
	}
	slices.SortFunc(added, func(a, b piece) int { return cmp.Compare(a.Off, b.Off) })
	replaced := union(d.replaced)
	pieces := make([]piece, 0, len(d.pieces)+2*len(added))
	for _, old := range d.pieces {
		replaced.split(old.Extent, func(part Extent, gone bool) {
			for len(added) > 0 && added[0].Off < part.Off {
				pieces, added = append(pieces, added[0]), added[1:]
			}
			if !gone {
				pieces = append(pieces, piece{part, old.chunk, old.skip + part.Off - old.Off})
			}
		})
	}
	d.pieces, d.replaced, d.cuts = append(pieces, added...), nil, nil
}

const (
	wasteAllowance = 32 << 20
	smallPack      = 512 << 10
	maxSmallPacks  = 32
)

// compact bounds what a long chain of Puts leaves behind. It stores again the blocks that are in
// mostly dead packs, once the file's packs hold more than twice its data plus an allowance, and the
// blocks in small packs, once a restore would need many requests for them.
func (d *draft) compact(ctx context.Context) error {
	type use struct{ live, size int64 }
	uses := map[packID]*use{}
	var total use
	for _, p := range d.pieces {
		u := uses[p.chunk.pack.id]
		if u == nil {
			u = &use{size: p.chunk.pack.blocks * blockSize}
			uses[p.chunk.pack.id] = u
			total.size += u.size
		}
		u.live += p.Len
		total.live += p.Len
	}
	small := 0
	for _, u := range uses {
		if u.live < smallPack {
			small++
		}
	}
	wasteful, scattered := total.size > 2*total.live+wasteAllowance, small > maxSmallPacks
	if !wasteful && !scattered {
		return nil
	}
	var moved []Extent
	for _, p := range d.pieces {
		if u := uses[p.chunk.pack.id]; wasteful && u.size > 2*u.live || scattered && u.live < smallPack {
			moved = append(moved, p.Extent)
		}
	}
	return d.store(ctx, union(moved), false)
}
