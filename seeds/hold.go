package seeds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// holds is what this process knows to be safe from gc, and what it needs to stay so.
type holds struct {
	pinning chan struct{} // one at a time, so that this process does not race itself for the ledger

	mu    sync.Mutex
	since map[string]time.Time // when an object was written or pinned
	users map[string]int       // Readers and Puts
	next  *pinBatch            // open to more names
}

func newHolds() *holds {
	return &holds{pinning: make(chan struct{}, 1), since: map[string]time.Time{}, users: map[string]int{}}
}

// wallClock has no monotonic reading, so the time that a machine spends suspended counts.
func wallClock() time.Time { return time.Now().Round(0) }

func (h *holds) note(name string, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.since[name] = at
}

func (h *holds) use(name string, delta int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.users[name] += delta; h.users[name] == 0 {
		delete(h.users, name)
	}
}

func (h *holds) inUse() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.users))
}

// freshAfter leaves three quarters of the grace period for the write that follows a hold, and for clock skew.
func (s *Store) freshAfter() time.Time { return wallClock().Add(-s.config.Grace / 4) }

func (s *Store) stale(names []string) []string {
	s.holds.mu.Lock()
	defer s.holds.mu.Unlock()
	limit := s.freshAfter()
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return s.holds.since[name].After(limit) })
}

// hold makes sure that objects exist, and that no gc on any node takes them, or what they refer to,
// for most of the grace period. It fails with ErrNotFound if one is gone, and still holds the others.
func (s *Store) hold(ctx context.Context, names ...string) error {
	if names = s.stale(names); len(names) == 0 {
		return nil
	}
	batch, err := s.pin(ctx, names)
	if err != nil {
		return err
	}
	// What an earlier gc deleted is no longer in the ledger.
	var gone atomic.Pointer[error]
	err = inParallel(ctx, names, func(ctx context.Context, name string) error {
		err := fmt.Errorf("%s is being collected: %w", name, ErrNotFound)
		if !batch.doomed[name] {
			err = s.retry(ctx, func() error {
				_, err := s.objects.getRange(ctx, name, 0, 1)
				return err
			})
		}
		if errors.Is(err, ErrNotFound) {
			gone.Store(&err)
			return nil
		} else if err == nil {
			s.holds.note(name, batch.at)
		}
		return err
	})
	if err == nil && gone.Load() != nil {
		return *gone.Load()
	}
	return err
}

// pinBatch lets all who are waiting for the ledger share one write to it.
type pinBatch struct {
	names  []string
	at     time.Time // zero until it is written
	doomed map[string]bool
}

func (s *Store) pin(ctx context.Context, names []string) (*pinBatch, error) {
	h := s.holds
	h.mu.Lock()
	if h.next == nil {
		h.next = &pinBatch{}
	}
	batch := h.next
	batch.names = append(batch.names, names...)
	h.mu.Unlock()

	select {
	case h.pinning <- struct{}{}:
		defer func() { <-h.pinning }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if !batch.at.IsZero() {
		return batch, nil
	}
	h.mu.Lock()
	if h.next == batch {
		h.next = nil
	}
	h.mu.Unlock()
	now := wallClock()
	err := s.updateLedger(ctx, func(l *ledger) error {
		batch.doomed = l.Doomed
		for _, name := range batch.names {
			if !l.Doomed[name] && now.After(l.Pins[name]) {
				l.Pins[name] = now
			}
		}
		return nil
	})
	if err == nil {
		batch.at = now
	}
	return batch, err
}

// renewHolds tells other nodes' gc of open Readers and long Puts.
func (s *Store) renewHolds() {
	if err := s.hold(s.life, s.holds.inUse()...); err != nil && s.life.Err() == nil {
		s.config.Log.Warn("cannot mark open images as in use in the store", "error", err)
	}
	s.holds.mu.Lock()
	defer s.holds.mu.Unlock()
	limit := s.freshAfter()
	maps.DeleteFunc(s.holds.since, func(_ string, at time.Time) bool { return !at.After(limit) })
}
