package seeds

import (
	"cmp"
	"slices"
	"sort"
)

// Extent is a range of bytes.
type Extent struct{ Off, Len int64 }

func between(from, to int64) Extent { return Extent{from, to - from} }

func (e Extent) end() int64 { return e.Off + e.Len }

func (e Extent) contains(o Extent) bool { return e.Off <= o.Off && o.end() <= e.end() }

func (e Extent) clip(to Extent) Extent { return between(max(e.Off, to.Off), min(e.end(), to.end())) }

func roundUp(n int64) int64 { return (n + blockSize - 1) &^ (blockSize - 1) }

// ranges is a set of bytes: sorted extents that neither touch nor are empty.
type ranges []Extent

func union(lists ...[]Extent) ranges {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b Extent) int { return cmp.Compare(a.Off, b.Off) })
	set := all[:0]
	for _, e := range all {
		if last := len(set) - 1; last >= 0 && e.Off <= set[last].end() {
			set[last].Len = max(set[last].Len, e.end()-set[last].Off)
		} else if e.Len > 0 {
			set = append(set, e)
		}
	}
	return set
}

// from drops the extents that end at or before off.
func (r ranges) from(off int64) ranges {
	return r[sort.Search(len(r), func(i int) bool { return r[i].end() > off }):]
}

// split visits the parts of e in order, saying of each whether it is in the set.
func (r ranges) split(e Extent, visit func(part Extent, inside bool)) {
	at := e.Off
	for _, in := range r.from(at) {
		if in.Off >= e.end() {
			break
		}
		if in = in.clip(e); in.Off > at {
			visit(between(at, in.Off), false)
		}
		visit(in, true)
		at = in.end()
	}
	if at < e.end() {
		visit(between(at, e.end()), false)
	}
}

// partition returns r's bytes that are in other, and those that are not.
func (r ranges) partition(other ranges) (in, out ranges) {
	for _, e := range r {
		other.split(e, func(part Extent, inside bool) {
			if inside {
				in = append(in, part)
			} else {
				out = append(out, part)
			}
		})
	}
	return in, out
}

func (r ranges) minus(other ranges) ranges {
	_, out := r.partition(other)
	return out
}

func (r ranges) within(size int64) ranges {
	in, _ := r.partition(ranges{{0, size}})
	return union(in)
}

// outward returns the blocks that the set touches.
func (r ranges) outward() ranges {
	blocks := make([]Extent, len(r))
	for i, e := range r {
		blocks[i] = between(e.Off&^(blockSize-1), roundUp(e.end()))
	}
	return union(blocks)
}

// inward returns the blocks that the set fills.
func (r ranges) inward() ranges {
	blocks := make([]Extent, len(r))
	for i, e := range r {
		blocks[i] = between(roundUp(e.Off), e.end()&^(blockSize-1))
	}
	return union(blocks)
}

func (r ranges) bytes() (n int64) {
	for _, e := range r {
		n += e.Len
	}
	return n
}

func appendBlock(extents []Extent, off int64) []Extent {
	if last := len(extents) - 1; last >= 0 && extents[last].end() == off {
		extents[last].Len += blockSize
		return extents
	}
	return append(extents, Extent{off, blockSize})
}
