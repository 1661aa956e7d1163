package seeds

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

const (
	blockSize      = 4096
	maxChunkBlocks = 128
	maxPackBlocks  = 2048    // before compression
	packSize       = 4 << 20 // after it, roughly; also the longest ranged read
)

type (
	digest = [sha256.Size]byte
	packID [16]byte // random
)

// A pack is one object: stored chunks, end to end.
type pack struct {
	id     packID
	blocks int64   // of all its chunks, also those that the manifest does not use
	index  int     // in the manifest
	chunks []chunk // those that the manifest uses, in order
}

func (p *pack) key() string  { return hex.EncodeToString(p.id[:]) }
func (p *pack) name() string { return packDir + p.key() }

// A chunk is some blocks, none of them zero, that are hashed, compressed and fetched together.
// They need not be neighbours in any file.
type chunk struct {
	sum        digest // of the plain blocks
	pack       *pack
	index      int   // in pack.chunks
	off, size  int64 // its bytes in the object
	at, blocks int64 // its blocks among the pack's
}

// plain is where the chunk lies in its pack once that is decompressed, as it is in the cache.
func (c *chunk) plain() Extent { return Extent{c.at * blockSize, c.blocks * blockSize} }

// A run is chunks that are neighbours in a pack, so that one ranged read gets them.
type run []chunk

func (r run) stored() Extent { return between(r[0].off, r[len(r)-1].off+r[len(r)-1].size) }
func (r run) plain() Extent  { return between(r[0].plain().Off, r[len(r)-1].plain().end()) }

// runFrom returns c and the wanted chunks that follow it, up to about limit stored bytes.
func runFrom(c *chunk, limit int64, wanted func(*chunk) bool) run {
	rest := c.pack.chunks[c.index:]
	n := 1
	for n < len(rest) && rest[n].off-c.off < limit && rest[n].off == run(rest[:n]).stored().end() && wanted(&rest[n]) {
		n++
	}
	return rest[:n]
}

// decode turns a run's stored bytes into its plain ones, and checks each chunk's SHA256.
func (r run) decode(v vault, stored []byte) ([]byte, error) {
	const slack = 16 // lets the decoder copy in whole words
	name := r[0].pack.name()
	box := v.box(name)
	plain := make([]byte, 0, r.plain().Len+slack)
	for _, c := range r {
		start := len(plain)
		data, err := box.open(stored[c.off-r[0].off:][:c.size])
		if err == nil {
			plain, err = decompress(plain, data)
		}
		if err != nil || int64(len(plain)-start) != c.plain().Len || sha256.Sum256(plain[start:]) != c.sum {
			return nil, fmt.Errorf("chunk %x in %s: %w", c.sum, name, ErrCorrupt)
		}
	}
	return plain, nil
}
