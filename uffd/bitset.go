package uffd

import "sync/atomic"

// bitset has a bit for each page, and is safe for concurrent use.
type bitset []atomic.Uint64

func newBitset(pages int64) bitset { return make(bitset, (pages+63)/64) }

func (b bitset) has(page int64) bool { return b[page/64].Load()&(1<<(page%64)) != 0 }

// add sets the bits of the pages from first up to end.
func (b bitset) add(first, end int64) {
	for first < end {
		n := min(end-first, 64-first%64)
		b[first/64].Or(^uint64(0) >> (64 - n) << (first % 64))
		first += n
	}
}
