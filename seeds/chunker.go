package seeds

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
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
	draft *draft
	share bool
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
		return p.pack(ctx, c.draft.name, plain, cuts, c.share)
	})
}

// pack finds or makes a chunk for each cut.
func (p *put) pack(ctx context.Context, fileName string, plain []byte, cuts []*cut, share bool) error {
	var fresh []*chunk
	kept := plain[:0] // the blocks of the fresh chunks, moved up over the others
	for _, c := range cuts {
		data := plain[:c.size]
		plain = plain[c.size:]
		mine := &chunk{sum: sha256.Sum256(data), blocks: int64(c.size / blockSize)}
		c.chunk = mine
		if share {
			var err error
			if c.chunk, err = p.reuse(ctx, mine, data); err != nil {
				return err
			}
		}
		if c.chunk == mine {
			fresh, kept = append(fresh, mine), append(kept, data...)
		}
	}
	for len(fresh) > 0 {
		n, err := p.writePack(ctx, fileName, fresh, kept)
		if err != nil {
			return err
		}
		fresh, kept = fresh[n:], kept[fresh[0].pack.blocks*blockSize:]
	}
	return nil
}

// reuse returns a chunk with the same content as mine, or mine if that has to be stored.
func (p *put) reuse(ctx context.Context, mine *chunk, data []byte) (*chunk, error) {
	if known, ok := p.known.chunks.Get(mine.sum); ok {
		// The index may be stale: only a manifest that can still be held vouches for its packs.
		if err := p.rely(ctx, known.donor); err == nil {
			_ = p.cache.add(known.chunk.pack.key(), known.chunk.plain().Off, data) // it can be fetched again
			return known.chunk, nil
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.chunks[mine.sum] == nil {
		p.chunks[mine.sum] = mine
	}
	return p.chunks[mine.sum], nil
}

// writePack stores the first of the chunks as a pack, and returns how many it took.
func (p *put) writePack(ctx context.Context, fileName string, chunks []*chunk, plain []byte) (n int, err error) {
	pk := &pack{}
	rand.Read(pk.id[:])
	box := p.vault.box(pk.name())
	// Not pooled: an HTTP transport may still be reading a body after its request has failed.
	stored := make([]byte, 0, min(len(plain)/2, packSize)+1024)
	var compressed []byte
	for _, c := range chunks {
		c.pack, c.at, c.off = pk, pk.blocks, int64(len(stored))
		compressed = compress(compressed[:0], plain[c.plain().Off:c.plain().end()])
		stored = box.seal(stored, compressed)
		c.size = int64(len(stored)) - c.off
		pk.blocks += c.blocks
		n++
		if left := int64(len(plain)) - c.plain().end(); len(stored) >= packSize && left > packSize/4 {
			break
		}
	}
	if err := p.create(ctx, pk.name(), stored); err != nil {
		return 0, err
	}
	p.track(pk.name(), true)
	_ = p.cache.add(pk.key(), 0, plain[:pk.blocks*blockSize]) // it can be fetched again
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.NewBytes += int64(len(stored))
	p.stats.FileBytes[fileName] += int64(len(stored))
	return n, nil
}
