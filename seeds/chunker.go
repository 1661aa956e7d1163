package seeds

import (
	"context"
	"hash/crc32"
	"sync"
)

const (
	maxPackers     = 6
	minChunkBlocks = 16
	cutOdds        = 32 // with the minimum, chunks average 190 KiB
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// batchBuffers hold the plain blocks of one pack.
var batchBuffers = sync.Pool{New: func() any { return new([maxPackBlocks * blockSize]byte) }}

// A cut is the blocks of one chunk, and where they belong in the file.
type cut struct {
	extents []Extent
	size    int
	chunk   *chunk // set by the packer
}

// chunker ends a chunk where a block's content says so, not at fixed offsets: data that has moved
// in a rebuilt disk image falls into the same chunks again.
type chunker struct {
	draft    *draft
	share    bool
	encoding encoding

	plain []byte // of the batch
	cuts  []*cut
	open  *cut
}

func (c *chunker) add(ctx context.Context, block []byte, off int64) {
	if c.open == nil {
		if cap(c.plain)-len(c.plain) < maxChunkBlocks*blockSize {
			c.endBatch(ctx)
			c.plain = batchBuffers.Get().(*[maxPackBlocks * blockSize]byte)[:0]
		}
		c.open = &cut{}
		c.cuts = append(c.cuts, c.open)
	}
	c.plain = append(c.plain, block...)
	c.open.size += blockSize
	c.open.extents = appendBlock(c.open.extents, off)
	if n := c.open.size / blockSize; n == maxChunkBlocks || n >= minChunkBlocks && crc32.Checksum(block, castagnoli)%cutOdds == 0 {
		c.endChunk()
	}
}

func (c *chunker) endChunk() { c.open = nil }

// endBatch hands the batch to a packer. If ctx ends first the batch is dropped, and the Put fails.
func (c *chunker) endBatch(ctx context.Context) {
	p, plain, cuts := c.draft.put, c.plain, c.cuts
	c.plain, c.cuts = nil, nil
	if len(cuts) == 0 {
		return
	}
	select {
	case p.packers <- struct{}{}:
	case <-ctx.Done():
		return
	}
	c.draft.cuts = append(c.draft.cuts, cuts...)
	p.packing.Go(func() error {
		defer func() { <-p.packers }()
		defer batchBuffers.Put((*[maxPackBlocks * blockSize]byte)(plain[:cap(plain)]))
		return p.pack(ctx, c, plain, cuts)
	})
}
