package uffd

import (
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// prefetchBatch fits in a processor's cache, between its read and its copy.
	prefetchBatch = 256 << 10
	maxFetchers   = 4
)

// WorkingSet lists what has been installed, by prefetch or for a fault, in that order. It
// is the next wake's Config.Hot.
func (h *Handler) WorkingSet() []Extent {
	h.record.mu.Lock()
	defer h.record.mu.Unlock()
	extents := make([]Extent, len(h.record.order))
	for i, pages := range h.record.order {
		extents[i] = Extent{pages.Off * h.page, pages.Len * h.page}
	}
	return extents
}

// prefetch gives up at the first error: what the guest needs, it will fault on.
func (h *Handler) prefetch() {
	defer close(h.fetched)
	var next atomic.Int64
	var fetchers sync.WaitGroup
	hot := h.cfg.Hot
	for range min(len(hot), runtime.GOMAXPROCS(0), maxFetchers) {
		fetchers.Go(func() {
			buffer := make([]byte, max(prefetchBatch, h.page))
			for i := next.Add(1); i <= int64(len(hot)) && h.fetch(hot[i-1], buffer) == nil; {
				i = next.Add(1)
			}
		})
	}
	fetchers.Wait()
}

func (h *Handler) fetch(e Extent, buffer []byte) error {
	batch := int64(len(buffer)) / h.page
	for _, r := range h.regions {
		wanted := h.clip(r, e.Off/h.page, (e.Off+e.Len+h.page-1)/h.page)
		for page := wanted.first; page < wanted.end; {
			end, present := runEnd(page, min(page+batch, wanted.end), h.present.has)
			s := span{r, page, end}
			if page = end; present {
				continue
			}
			if err := h.read(s, buffer); err != nil {
				return err
			}
			if err := h.install(s, buffer); err != nil {
				return err
			}
		}
	}
	return nil
}

// recorder lists each page once, so it stays bounded whatever the guest does.
type recorder struct {
	mu    sync.Mutex
	seen  bitset
	order []Extent // in pages
}

func (r *recorder) add(first, end int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for page := first; page < end; page++ {
		if r.seen.has(page) {
			continue
		}
		if last := len(r.order) - 1; last >= 0 && r.order[last].Off+r.order[last].Len == page {
			r.order[last].Len++
		} else {
			r.order = append(r.order, Extent{page, 1})
		}
	}
	r.seen.add(first, end)
}
