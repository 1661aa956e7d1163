package seeds

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
)

// guarded fails a test that reads outside what may be read.
type guarded struct {
	t       *testing.T
	data    []byte
	allowed ranges
}

func (g guarded) ReadAt(p []byte, off int64) (int, error) {
	if outside := (ranges{{off, int64(len(p))}}).minus(g.allowed); len(outside) > 0 {
		g.t.Errorf("Put read %v, which is not in Changed minus Zeros", outside)
	}
	return copy(p, g.data[off:]), nil
}

func randomExtents(rng *rand.Rand, size int64, most int) (extents []Extent) {
	for range rng.IntN(most + 1) {
		e := Extent{rng.Int64N(size + 1), rng.Int64N(1 << (8 + rng.IntN(12)))}
		if rng.IntN(2) == 0 {
			e = Extent{roundUp(e.Off), roundUp(e.Len)}
		}
		extents = append(extents, e)
	}
	return extents
}

// mutate returns a random change to content, and the content after it.
func mutate(t *testing.T, rng *rand.Rand, content []byte) (Source, []byte) {
	size := int64(len(content))
	if rng.IntN(4) == 0 || size == 0 {
		size = rng.Int64N(2 << 20)
	}
	next := make([]byte, size)
	copy(next, content)
	src := Source{Name: "f", Size: size, Changed: randomExtents(rng, size, 12), Zeros: randomExtents(rng, size, 3), Hot: randomExtents(rng, size, 4)}
	for _, e := range union(src.Changed).within(size) {
		switch part := next[e.Off:e.end()]; rng.IntN(6) {
		case 0: // said to have changed, but has not
		case 1:
			clear(part)
		case 2:
			copy(part, bytes.Repeat([]byte{7}, len(part)))
		default:
			copy(part, noise(rng.Uint64(), len(part)))
		}
	}
	for _, e := range union(src.Zeros).within(size) {
		clear(next[e.Off:e.end()])
	}
	src.Data = guarded{t, next, union(src.Changed).minus(union(src.Zeros))}
	return src, next
}

func TestStore_ChainsOfPutsMatchByteSlices(t *testing.T) {
	onEachStore(t, func(t *testing.T, at place) {
		rng := rand.New(rand.NewPCG(1, 2))
		s := at.open(t, func(c *Config) { c.CacheBytes, c.Grace = 3<<20, noGrace })
		var id ID
		var content []byte
		for step := range 40 {
			src, next := mutate(t, rng, content)
			src.Base = id
			id, content = mustPut(t, s, src), next
			point(t, s, "head", id)
			switch rng.IntN(6) {
			case 0:
				s.Evict(rng.Int64N(2 << 20))
			case 1:
				collect(t, s)
			}
			r := open(t, s, id)
			for _, e := range randomExtents(rng, int64(len(content)), 6) {
				got := bytes.Repeat([]byte{0xAA}, int(e.Len))
				n, err := r.ReadAt(got, e.Off)
				want := content[min(e.Off, r.Size()):min(e.end(), r.Size())]
				if !slices.Equal(got[:n], want) || (n < len(got)) != errors.Is(err, io.EOF) {
					t.Fatalf("step %d: read %v gave %d bytes and %v, and not the content", step, e, n, err)
				}
			}
			r.Close()
		}
		collect(t, s)
		expect(t, at.open(t), id, content)
	})
}
