package seeds

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ledger is where writers and gc meet. It changes only by compare-and-swap, so an object is either
// pinned first, and gc spares it, or doomed first, and the writer is told that it is gone.
type ledger struct {
	Format    int
	Nonce     string
	Epoch     uint64               // counts gc's verdicts
	Collected time.Time            // when the last one was reached
	Pins      map[string]time.Time // a pinned object counts as written at that time
	Doomed    map[string]bool      // being deleted, irrevocably
}

func (s *Store) readLedger(ctx context.Context) (*ledger, string, error) {
	l, version, err := readDocument[ledger](ctx, s, ledgerName)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, "", err
	}
	if l.Pins == nil {
		l.Pins = map[string]time.Time{}
	}
	if l.Doomed == nil {
		l.Doomed = map[string]bool{}
	}
	return &l, version, nil
}

func (s *Store) updateLedger(ctx context.Context, change func(*ledger) error) error {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		l, version, err := s.readLedger(ctx)
		if err != nil {
			return err
		}
		if err := change(l); err != nil {
			return err
		}
		l.Format, l.Nonce = formatVersion, rand.Text()
		if _, err = swapDocument(ctx, s, ledgerName, l, version); !errors.Is(err, ErrConflict) {
			return err
		}
		if !sleep(ctx, mathrand.N(pause)) {
			return ctx.Err()
		}
	}
}

// holds is what this process knows to be safe from gc, and what it needs to stay so.
type holds struct {
	pinning chan struct{} // one at a time, so that this process does not race itself for the ledger

	mu    sync.Mutex
	since map[string]time.Time // when an object was written or pinned
	users map[string]int       // Readers and Puts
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
	if len(s.stale(names)) == 0 {
		return nil
	}
	select {
	case s.holds.pinning <- struct{}{}:
		defer func() { <-s.holds.pinning }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if names = s.stale(names); len(names) == 0 {
		return nil
	}
	var doomed map[string]bool
	var now time.Time
	err := s.updateLedger(ctx, func(l *ledger) error {
		doomed, now = l.Doomed, wallClock()
		for _, name := range names {
			if !doomed[name] && now.After(l.Pins[name]) {
				l.Pins[name] = now
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// What an earlier gc deleted is no longer in the ledger.
	var gone atomic.Pointer[error]
	err = inParallel(ctx, names, func(ctx context.Context, name string) error {
		err := fmt.Errorf("%s is being collected: %w", name, ErrNotFound)
		if !doomed[name] {
			err = s.retry(ctx, func() error {
				_, err := s.objects.getRange(ctx, name, 0, 1)
				return err
			})
		}
		if errors.Is(err, ErrNotFound) {
			gone.Store(&err)
			return nil
		} else if err == nil {
			s.holds.note(name, now)
		}
		return err
	})
	if err == nil && gone.Load() != nil {
		return *gone.Load()
	}
	return err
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
