package seeds

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxDemandFetches = 32
	// A request to S3 costs about as much as a megabyte, so a miss there brings in its neighbours.
	remoteReadAhead = 1 << 20
)

// fetcher lets all who want a chunk share one request for it.
type fetcher struct {
	demands    atomic.Int64              // reads that are waiting now
	lastDemand atomic.Pointer[time.Time] // when the last one ended
	// Each kind of fetch has slots of its own, so that none queues behind a less urgent one.
	demandSlots, hotSlots, coldSlots chan struct{}

	mu      sync.Mutex
	flights map[chunkPlace]*flight
	running sync.WaitGroup
}

type chunkPlace struct {
	pack packID
	off  int64
}

func (c *chunk) place() chunkPlace { return chunkPlace{c.pack.id, c.off} }

// flight is one attempt at a run. It belongs to the store, as it may outlive whoever began it.
type flight struct {
	run      run
	done     chan struct{}
	plain    []byte // lets a read succeed even if the cache could not keep it
	err      error
	cacheErr error
}

func newFetcher() *fetcher {
	return &fetcher{
		demandSlots: make(chan struct{}, maxDemandFetches),
		hotSlots:    make(chan struct{}, 16),
		coldSlots:   make(chan struct{}, 4),
		flights:     map[chunkPlace]*flight{},
	}
}

// wait is for a store whose life has ended, so that no flight begins after it.
func (f *fetcher) wait() {
	f.mu.Lock()
	f.flights = nil
	f.mu.Unlock()
	f.running.Wait()
}

func (s *Store) isCached(c *chunk) bool { return s.cache.has(c.pack.key(), c.plain()) }

// demand reads the part of c that is at an offset of its decompressed pack.
func (s *Store) demand(ctx context.Context, c *chunk, p []byte, at int64) error {
	s.fetcher.demands.Add(1)
	defer func() {
		s.fetcher.lastDemand.Store(new(time.Now()))
		s.fetcher.demands.Add(-1)
	}()
	var ahead int64
	if s.Remote() {
		ahead = remoteReadAhead
	}
	e := s.cache.acquire(c.pack.key())
	defer s.cache.release(e)
	return s.persist(ctx, func(ctx context.Context) error {
		for !e.read(p, at) {
			f, err := s.fetch(ctx, s.fetcher.demandSlots, c, ahead)
			if err != nil {
				return err
			}
			if f.err == nil {
				copy(p, f.plain[at-f.run.plain().Off:])
				break
			}
			// A damaged neighbour must not fail this chunk.
			if ahead = 0; len(f.run) == 1 {
				return f.err
			}
		}
		return nil
	})
}

// fetch waits for the flight that carries c. If there is none it begins one, which also
// takes the missing chunks among the next limit bytes.
func (s *Store) fetch(ctx context.Context, slots chan struct{}, c *chunk, limit int64) (*flight, error) {
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	f, err := s.board(c, limit, func() { <-slots })
	if err != nil {
		return nil, err
	}
	select {
	case <-f.done:
		return f, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Store) board(c *chunk, limit int64, freeSlot func()) (*flight, error) {
	fr := s.fetcher
	fr.mu.Lock()
	defer fr.mu.Unlock()
	if f, err := fr.flights[c.place()], s.life.Err(); f != nil || err != nil {
		freeSlot()
		return f, err
	}
	f := &flight{done: make(chan struct{})}
	f.run = runFrom(c, limit, func(next *chunk) bool { return fr.flights[next.place()] == nil && !s.isCached(next) })
	for i := range f.run {
		fr.flights[f.run[i].place()] = f
	}
	fr.running.Go(func() {
		s.fly(f)
		fr.mu.Lock()
		for i := range f.run {
			delete(fr.flights, f.run[i].place())
		}
		fr.mu.Unlock()
		freeSlot()
		close(f.done)
	})
	return f, nil
}

func (s *Store) fly(f *flight) {
	key, plain := f.run[0].pack.key(), f.run.plain()
	// Another flight may have landed since the caller missed.
	if first := f.run[0].plain(); s.cache.has(key, first) {
		e := s.cache.acquire(key)
		defer s.cache.release(e)
		if data := make([]byte, plain.Len); e.read(data, plain.Off) {
			f.plain = data
			return
		}
	}
	if f.plain, f.err = s.download(s.life, f.run); f.err == nil {
		f.cacheErr = s.cache.add(key, plain.Off, f.plain)
	}
}

// download is the only way in for a pack's bytes, and verifies them.
func (s *Store) download(ctx context.Context, r run) ([]byte, error) {
	stored, err := s.objects.getRange(ctx, r[0].pack.name(), r.stored().Off, r.stored().Len)
	if err != nil {
		return nil, err
	}
	return r.decode(s.vault, stored)
}
