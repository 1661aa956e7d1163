package seeds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Verify reads everything that refs reach from the store itself, not the cache, and checks every SHA256.
// Damage is listed in the report, and also makes the error ErrCorrupt.
func (s *Store) Verify(ctx context.Context) (Report, error) {
	v := &verifier{Store: s, checked: map[chunkPlace]bool{}}
	refs, roots, err := s.roots(ctx, v.note)
	if err != nil {
		return Report{}, err
	}
	seen := marks{}
	if err := walk(ctx, seen, roots, v.check); err != nil {
		return Report{}, err
	}
	report := v.report
	report.Refs = refs
	for name := range seen {
		if strings.HasPrefix(name, packDir) {
			report.Packs++
		}
	}
	slices.Sort(report.Problems)
	if report.Problems = slices.Compact(report.Problems); len(report.Problems) > 0 {
		return report, fmt.Errorf("%w: %d problems, the first: %s", ErrCorrupt, len(report.Problems), report.Problems[0])
	}
	return report, nil
}

type verifier struct {
	*Store
	mu      sync.Mutex
	report  Report
	checked map[chunkPlace]bool
}

// note records damage and goes on. Any other error means that the store could not be asked.
func (v *verifier) note(err error) error {
	if !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrNotFound) {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.report.Problems = append(v.report.Problems, err.Error())
	return nil
}

func (v *verifier) check(ctx context.Context, id ID) (*Manifest, error) {
	m, err := v.storedManifest(ctx, id)
	if err != nil {
		return nil, v.note(err)
	}
	for _, r := range v.claim(m) {
		// A second look tells damage in transit from damage in the store.
		attempt := func() error {
			_, err := v.download(ctx, r)
			return err
		}
		if attempt() == nil {
			continue
		}
		if err := v.repeat(ctx, v.patience(), attempt, errRefused, ErrCorrupt); err != nil {
			if err := v.note(fmt.Errorf("manifest %.12s: %w", id, err)); err != nil {
				return nil, err
			}
		}
	}
	return m, nil
}

// claim returns the chunks that no other manifest has had checked.
func (v *verifier) claim(m *Manifest) []run {
	v.mu.Lock()
	defer v.mu.Unlock()
	runs := m.runs(packSize, func(c *chunk) bool { return !v.checked[c.place()] })
	v.report.Manifests++
	v.report.Bytes += int64(m.encoded)
	for _, r := range runs {
		v.report.Bytes += r.stored().Len
		for i := range r {
			v.checked[r[i].place()] = true
		}
	}
	return runs
}

// Usage is how much the store and this node's cache hold.
type Usage struct {
	Manifests   int   `json:"manifests"`
	Packs       int   `json:"packs"`
	StoredBytes int64 `json:"stored_bytes"`
	CacheBytes  int64 `json:"cache_bytes"`
	CacheLimit  int64 `json:"cache_limit"`
}

// Usage lists the store, garbage included.
func (s *Store) Usage(ctx context.Context) (Usage, error) {
	stored, err := s.listData(ctx)
	var all Report
	for _, o := range stored {
		all.count(o)
	}
	return Usage{all.Manifests, all.Packs, all.Bytes, s.cache.size.Load(), s.cache.limit}, err
}
