package seeds

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"torpor/internal/wait"

	"golang.org/x/sync/errgroup"
)

// The layout of a store. Manifests and packs are written once, and their names are never reused.
const (
	formatName  = "format"
	ledgerName  = "ledger"
	manifestDir = "manifests/"
	packDir     = "packs/"
	refDir      = "refs/"
)

// objects is a directory or a bucket. Each call is one attempt.
type objects interface {
	get(ctx context.Context, name string) (data []byte, version string, err error)
	getRange(ctx context.Context, name string, off, n int64) ([]byte, error)
	put(ctx context.Context, name string, data []byte) error
	// swap writes only if the object has that version; "" means that it must not exist.
	swap(ctx context.Context, name string, data []byte, version string) (string, error)
	remove(ctx context.Context, name string) error
	list(ctx context.Context, prefix string) ([]object, error)
	close()
}

type object struct {
	name     string
	size     int64
	modified time.Time
}

// errRefused is an answer from S3 that asking again will not change, such as bad credentials.
var errRefused = errors.New("S3 refused the request (check the bucket and the AWS_* variables)")

// patience is how long a failing store is retried when no guest is waiting for it.
func (s *Store) patience() time.Duration { return min(s.config.ReadDeadline, 30*time.Second) }

// retry repeats an operation through passing faults.
func (s *Store) retry(ctx context.Context, attempt func() error) error {
	return s.repeat(ctx, s.patience(), attempt, errRefused)
}

// persist repeats a read that a guest may depend on, even through refusals: credentials get renewed.
func (s *Store) persist(ctx context.Context, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.config.ReadDeadline)
	defer cancel()
	return s.repeat(ctx, s.config.ReadDeadline, func() error { return attempt(ctx) })
}

func (s *Store) repeat(ctx context.Context, limit time.Duration, attempt func() error, final ...error) error {
	final = append(final, ErrNotFound, ErrConflict, ErrNewer)
	deadline := time.Now().Add(limit)
	var err error
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		earlier := err
		if err = attempt(); err != nil && ctx.Err() != nil {
			return fmt.Errorf("%w (gave up: %w)", cmp.Or(earlier, err), ctx.Err())
		}
		if err == nil || !s.Remote() || s.life.Err() != nil || time.Now().After(deadline) {
			return err
		}
		for _, target := range final {
			if errors.Is(err, target) {
				return err
			}
		}
		if wait.For(ctx, pause/2+rand.N(pause)) != nil {
			return fmt.Errorf("%w (gave up: %w)", err, ctx.Err())
		}
	}
}

func (s *Store) get(ctx context.Context, name string) (data []byte, version string, err error) {
	err = s.retry(ctx, func() error {
		data, version, err = s.objects.get(ctx, name)
		return err
	})
	return data, version, err
}

func (s *Store) list(ctx context.Context, prefix string) (found []object, err error) {
	err = s.retry(ctx, func() error {
		found, err = s.objects.list(ctx, prefix)
		return err
	})
	return found, err
}

func (s *Store) remove(ctx context.Context, name string) error {
	return s.retry(ctx, func() error { return s.objects.remove(ctx, name) })
}

// create writes a manifest or a pack, which is then safe from gc for a while.
func (s *Store) create(ctx context.Context, name string, data []byte) error {
	began := wallClock()
	if err := s.retry(ctx, func() error { return s.objects.put(ctx, name, data) }); err != nil {
		return err
	}
	s.holds.note(name, began)
	return nil
}

// swap is a conditional write. An attempt whose answer was lost may have landed, and the next
// then fails its condition: so after any doubt, a conflict is checked against what is stored.
func (s *Store) swap(ctx context.Context, name string, data []byte, expected string) (version string, err error) {
	doubt := false
	err = s.retry(ctx, func() error {
		version, err = s.objects.swap(ctx, name, data, expected)
		if !errors.Is(err, ErrConflict) {
			doubt = true
			return err
		}
		if doubt {
			stored, current, readErr := s.objects.get(ctx, name)
			if readErr != nil && !errors.Is(readErr, ErrNotFound) {
				return readErr
			}
			if bytes.Equal(stored, data) {
				version = current
				return nil
			}
		}
		return err
	})
	return version, err
}

// readDocument reads a mutable object: a ref or the ledger.
func readDocument[T any](ctx context.Context, s *Store, name string) (doc T, version string, err error) {
	err = s.retry(ctx, func() error {
		var data []byte
		if data, version, err = s.objects.get(ctx, name); err != nil {
			return err
		}
		if data, err = s.vault.box(name).open(data); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return decodeVersioned(name, data, &doc)
	})
	return doc, version, err
}

func swapDocument[T any](ctx context.Context, s *Store, name string, doc T, expected string) (string, error) {
	data, err := json.Marshal(doc)
	if err != nil {
		return "", err
	}
	return s.swap(ctx, name, s.vault.box(name).seal(nil, data), expected)
}

// decodeVersioned looks at the Format field first, since a newer one may change any other.
func decodeVersioned[T any](name string, data []byte, doc *T) error {
	var header struct{ Format int }
	err := json.Unmarshal(data, &header)
	if header.Format > formatVersion {
		return fmt.Errorf("%s has format %d, %w", name, header.Format, ErrNewer)
	}
	if err != nil || header.Format < 1 || json.Unmarshal(data, doc) != nil {
		return fmt.Errorf("%s: %w", name, ErrCorrupt)
	}
	return nil
}

// inParallel stops at the first error.
func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, item)
		})
	}
	return group.Wait()
}
