package seeds

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

const (
	manifestMagic   = "torpor manifest\n"
	saltSize        = 16
	maxManifestSize = 256 << 20
	maxFileSize     = 1 << 50
	maxStoredPack   = 2 * maxPackBlocks * blockSize
)

type encoder []byte

func (e *encoder) ints(values ...int64) {
	for _, v := range values {
		*e = binary.AppendUvarint(*e, uint64(v))
	}
}

func (e *encoder) count(n int)      { e.ints(int64(n)) }
func (e *encoder) raw(data []byte)  { *e = append(*e, data...) }
func (e *encoder) blob(data []byte) { e.count(len(data)); e.raw(data) }

// packTable is the chunks that a new manifest uses of one pack.
type packTable struct {
	index  int
	chunks []*chunk
}

func byOffset(a, b *chunk) int { return cmp.Compare(a.off, b.off) }

// encodeManifest lists exactly the chunks that the files use, whichever manifests those came from.
// The salt keeps the ID from revealing the content, and from ever naming a deleted object again.
func encodeManifest(meta []byte, keep []ID, files []*file) []byte {
	tables := map[packID]*packTable{}
	var order []*packTable
	pieces := 0
	for _, f := range files {
		pieces += len(f.pieces)
		for _, p := range f.pieces {
			table := tables[p.chunk.pack.id]
			if table == nil {
				table = &packTable{index: len(order)}
				tables[p.chunk.pack.id] = table
				order = append(order, table)
			}
			table.chunks = append(table.chunks, p.chunk)
		}
	}

	e := make(encoder, 0, 1024+len(meta)+56*pieces)
	e.raw([]byte(manifestMagic))
	e.ints(formatVersion)
	var salt [saltSize]byte
	rand.Read(salt[:])
	e.raw(salt[:])
	e.blob(meta)
	e.count(len(keep))
	for _, id := range keep {
		e.blob([]byte(id))
	}
	e.count(len(order))
	for _, table := range order {
		slices.SortFunc(table.chunks, byOffset)
		table.chunks = slices.CompactFunc(table.chunks, func(a, b *chunk) bool { return a.off == b.off })
		p := table.chunks[0].pack
		e.raw(p.id[:])
		e.ints(p.blocks, int64(len(table.chunks)))
		var off, at int64
		for _, c := range table.chunks {
			e.raw(c.sum[:])
			e.ints(c.off-off, c.size, c.at-at, c.blocks)
			off, at = c.off+c.size, c.at+c.blocks
		}
	}
	e.count(len(files))
	for _, f := range files {
		e.blob([]byte(f.name))
		e.ints(f.size, int64(len(f.pieces)))
		var end int64
		for _, p := range f.pieces {
			table := tables[p.chunk.pack.id]
			index, _ := slices.BinarySearchFunc(table.chunks, p.chunk, byOffset)
			end = e.blocks(p.Extent, end)
			e.ints(int64(table.index), int64(index), p.skip/blockSize)
		}
		e.count(len(f.hot))
		end = 0
		for _, hot := range f.hot {
			end = e.blocks(hot, end)
		}
	}
	return e
}

func (e *encoder) blocks(extent Extent, after int64) (end int64) {
	e.ints((extent.Off-after)/blockSize, extent.Len/blockSize)
	return extent.end()
}

// decoder yields harmless values once anything was out of range.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) int(lowest, highest int64) int64 {
	v, n := binary.Uvarint(d.rest)
	if d.bad || n <= 0 || v > math.MaxInt64 || int64(v) < lowest || int64(v) > highest {
		d.bad = true
		return lowest
	}
	d.rest = d.rest[n:]
	return int64(v)
}

// count bounds a list by the bytes that are left, so that memory follows the input's size.
func (d *decoder) count(itemSize int) int64 { return d.int(0, int64(len(d.rest)/itemSize)) }

func (d *decoder) raw(n int) []byte {
	if n > len(d.rest) {
		d.bad = true
		return nil
	}
	data := d.rest[:n]
	d.rest = d.rest[n:]
	return data
}

func (d *decoder) blob() []byte { return d.raw(int(d.count(1))) }

func (d *decoder) blocks(after, size int64) Extent {
	off := after + blockSize*d.int(0, (roundUp(size)-after)/blockSize)
	return Extent{off, blockSize * d.int(1, (roundUp(size)-off)/blockSize)}
}

func decodeManifest(data []byte) (*Manifest, error) {
	rest, ok := bytes.CutPrefix(data, []byte(manifestMagic))
	d := &decoder{rest: rest, bad: !ok}
	if version := d.int(1, math.MaxInt64); version > formatVersion {
		return nil, fmt.Errorf("the manifest has format %d, %w", version, ErrNewer)
	}
	d.raw(saltSize)
	m := &Manifest{id: idOf(data), encoded: len(data), Meta: bytes.Clone(d.blob())}
	for range d.count(64) {
		id := ID(d.blob())
		d.bad = d.bad || id.check() != nil
		m.Keep = append(m.Keep, id)
	}
	m.packs = make([]*pack, d.count(len(packID{})))
	for i := range m.packs {
		m.packs[i] = d.pack(i)
	}
	m.files = make([]*file, d.count(4))
	for i := range m.files {
		m.files[i] = d.file(m.packs)
	}
	if d.bad || len(d.rest) > 0 {
		return nil, fmt.Errorf("the manifest is malformed: %w", ErrCorrupt)
	}
	return m, nil
}

func (d *decoder) pack(index int) *pack {
	p := &pack{index: index}
	copy(p.id[:], d.raw(len(p.id)))
	p.blocks = d.int(1, maxPackBlocks)
	p.chunks = make([]chunk, d.count(len(digest{})))
	var off, at int64
	for i := range p.chunks {
		c := &p.chunks[i]
		c.pack, c.index = p, i
		copy(c.sum[:], d.raw(len(c.sum)))
		c.off = off + d.int(0, maxStoredPack-off)
		c.size = d.int(1, maxStoredPack-c.off)
		c.at = at + d.int(0, p.blocks-at)
		c.blocks = d.int(1, min(maxChunkBlocks, p.blocks-c.at))
		off, at = c.off+c.size, c.at+c.blocks
	}
	return p
}

func (d *decoder) file(packs []*pack) *file {
	f := &file{name: string(d.blob()), size: d.int(0, maxFileSize)}
	f.pieces = make([]piece, d.count(5))
	var end int64
	for i := range f.pieces {
		p := &f.pieces[i]
		p.Extent = d.blocks(end, f.size)
		end = p.end()
		inPack := d.int(0, int64(len(packs))-1)
		if d.bad {
			return f
		}
		chunks := packs[inPack].chunks
		index := d.int(0, int64(len(chunks))-1)
		if d.bad {
			return f
		}
		p.chunk = &chunks[index]
		p.skip = blockSize * d.int(0, p.chunk.blocks-p.Len/blockSize)
	}
	f.hot = make(ranges, d.count(2))
	end = 0
	for i := range f.hot {
		f.hot[i] = d.blocks(end, f.size)
		end = f.hot[i].end()
	}
	return f
}
