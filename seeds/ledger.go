package seeds

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"time"

	"torpor/internal/wait"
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
		if wait.For(ctx, mathrand.N(pause)) != nil {
			return ctx.Err()
		}
	}
}
