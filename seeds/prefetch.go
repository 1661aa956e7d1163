package seeds

import (
	"context"
	"errors"
	"time"

	"torpor/internal/wait"

	"golang.org/x/sync/errgroup"
)

// A waking guest computes between its misses, so the rest of its image, which would compete with
// it for the network and the CPU, begins only after a long lull. Each run then gives way briefly.
const (
	wakeLull     = 500 * time.Millisecond
	wakePatience = 5 * time.Second
	runPatience  = 250 * time.Millisecond
)

var errCacheTooSmall = errors.New("the image is larger than the store's cache, so parts of it are fetched as they are read")

// Cached reports whether an image can be read without the store.
func (s *Store) Cached(id ID) bool {
	m := s.localManifest(id)
	return m != nil && len(s.missing(m)) == 0
}

func (s *Store) missing(m *Manifest) map[*chunk]bool {
	missing := map[*chunk]bool{}
	for _, p := range m.packs {
		if key := p.key(); len(p.chunks) > 0 && !s.cache.has(key, run(p.chunks).plain()) {
			for i := range p.chunks {
				if c := &p.chunks[i]; !s.cache.has(key, c.plain()) {
					missing[c] = true
				}
			}
		}
	}
	return missing
}

// Prefetch brings an image into the cache: its working set first, then the rest behind demand reads.
// Of an image that the cache cannot hold it brings only the working set, and says so.
func (s *Store) Prefetch(ctx context.Context, id ID) error {
	m, err := s.Manifest(ctx, id)
	if err != nil {
		return err
	}
	missing := s.missing(m)
	if len(missing) == 0 {
		return nil
	}
	for _, p := range m.packs { // so that the fetches evict other images, not this one
		defer s.cache.release(s.cache.acquire(p.key()))
	}
	if err := s.fetchAll(ctx, m, m.hotAmong(missing), s.fetcher.hotSlots, remoteReadAhead, func() {}); err != nil {
		return err
	}
	var plain int64
	for c := range m.chunks {
		plain += c.plain().Len
	}
	if plain > s.cache.limit {
		return errCacheTooSmall
	}
	s.yield(ctx, wakeLull, wakePatience)
	return s.fetchAll(ctx, m, s.missing(m), s.fetcher.coldSlots, packSize, func() { s.yield(ctx, 0, runPatience) })
}

func (m *Manifest) hotAmong(chunks map[*chunk]bool) map[*chunk]bool {
	hot := map[*chunk]bool{}
	for _, f := range m.files {
		for _, e := range f.hot {
			for _, p := range f.from(e.Off) {
				if p.Off >= e.end() {
					break
				}
				if chunks[p.chunk] {
					hot[p.chunk] = true
				}
			}
		}
	}
	return hot
}

// yield waits for a lull in demand reads, but not for ever: a busy node must fill its cache too.
func (s *Store) yield(ctx context.Context, lull, patience time.Duration) {
	for start := time.Now(); time.Since(start) < patience; {
		last := s.fetcher.lastDemand.Load()
		if s.fetcher.demands.Load() == 0 && (last == nil || time.Since(*last) >= lull) || wait.For(ctx, 5*time.Millisecond) != nil {
			return
		}
	}
}

func (s *Store) fetchAll(ctx context.Context, m *Manifest, wanted map[*chunk]bool, slots chan struct{}, limit int64, pause func()) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cap(slots))
	for _, r := range m.runs(limit, func(c *chunk) bool { return wanted[c] }) {
		group.Go(func() error {
			pause()
			return s.fetchRun(ctx, r, slots)
		})
	}
	return group.Wait()
}

// runs groups the wanted chunks into ranged reads.
func (m *Manifest) runs(limit int64, wanted func(*chunk) bool) (runs []run) {
	for _, p := range m.packs {
		for i := 0; i < len(p.chunks); i++ {
			if wanted(&p.chunks[i]) {
				r := runFrom(&p.chunks[i], limit, wanted)
				runs = append(runs, r)
				i += len(r) - 1
			}
		}
	}
	return runs
}

// fetchRun usually needs one flight, but others may have taken parts of the run.
func (s *Store) fetchRun(ctx context.Context, r run, slots chan struct{}) error {
	for i := 0; i < len(r); i++ {
		if s.isCached(&r[i]) {
			continue
		}
		var f *flight
		err := s.persist(ctx, func(ctx context.Context) (err error) {
			if f, err = s.fetch(ctx, slots, &r[i], r[i:].stored().Len); err != nil {
				return err
			}
			return f.err
		})
		if err != nil {
			return err
		}
		if f.cacheErr != nil {
			return f.cacheErr
		}
	}
	return nil
}
