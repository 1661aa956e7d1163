package seeds

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
)

// pack finds or makes a chunk for each cut.
func (p *put) pack(ctx context.Context, from *chunker, plain []byte, cuts []*cut) error {
	var fresh []*chunk
	kept := plain[:0] // the blocks of the fresh chunks, moved up over the others
	for _, c := range cuts {
		data := plain[:c.size]
		plain = plain[c.size:]
		mine := &chunk{sum: sha256.Sum256(data), blocks: int64(c.size / blockSize)}
		c.chunk = mine
		if from.share {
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
		n, err := p.writePack(ctx, from, fresh, kept)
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
func (p *put) writePack(ctx context.Context, from *chunker, chunks []*chunk, plain []byte) (n int, err error) {
	pk := &pack{}
	rand.Read(pk.id[:])
	box := p.vault.box(pk.name())
	// Not pooled: an HTTP transport may still be reading a body after its request has failed.
	stored := make([]byte, 0, min(len(plain), packSize+packSize/4)+blockSize)
	var compressed []byte
	for _, c := range chunks {
		c.pack, c.at, c.off = pk, pk.blocks, int64(len(stored))
		compressed = from.encoding.compress(compressed, plain[c.plain().Off:c.plain().end()])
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
	p.stats.FileBytes[from.draft.name] += int64(len(stored))
	return n, nil
}
