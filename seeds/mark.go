package seeds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// roots counts the refs and returns the manifests that they name. unreadable may excuse a ref.
func (s *Store) roots(ctx context.Context, unreadable func(error) error) (refs int, roots []string, err error) {
	var mu sync.Mutex
	found := map[string]bool{}
	// A listed ref that is not there has just been deleted, or else the listing was wrong: another one tells.
	for vanished := true; vanished && err == nil; {
		vanished = false
		var names []string
		if names, err = s.refNames(ctx, "", unreadable); err != nil {
			break
		}
		names = slices.DeleteFunc(names, func(name string) bool { return found[name] })
		err = inParallel(ctx, names, func(ctx context.Context, name string) error {
			ref, err := s.Ref(ctx, name)
			mu.Lock()
			defer mu.Unlock()
			if _, again := found[name]; errors.Is(err, ErrNotFound) && !again {
				found[name], vanished = false, true
				return nil
			}
			found[name] = true
			refs++
			for _, id := range ref.manifests() {
				roots = append(roots, id.name())
			}
			if err != nil {
				return unreadable(fmt.Errorf("ref %s: %w", name, err))
			}
			return nil
		})
	}
	return refs, roots, err
}

// marks is a set of objects' names.
type marks map[string]bool

// mark adds objects and all that they refer to. Only a pin or a failed Put may name what is gone.
func (s *Store) mark(ctx context.Context, live marks, names []string, mayBeGone bool) error {
	return walk(ctx, live, names, func(ctx context.Context, id ID) (*Manifest, error) {
		if m := s.manifests.peek(id); m != nil {
			return m, nil
		}
		m, err := s.storedManifest(ctx, id)
		if mayBeGone && errors.Is(err, ErrNotFound) {
			return nil, nil
		}
		return m, err
	})
}

// storedManifest bypasses the caches, which a walk of the whole store would only flush.
func (s *Store) storedManifest(ctx context.Context, id ID) (m *Manifest, err error) {
	err = s.retry(ctx, func() error {
		m, _, err = s.downloadManifest(ctx, id)
		return err
	})
	return m, err
}

// walk loads each manifest that names reach and that is not yet in seen. load may skip one by returning nil.
func walk(ctx context.Context, seen marks, names []string, load func(context.Context, ID) (*Manifest, error)) error {
	var mu sync.Mutex
	var next []ID
	visit := func(name string) {
		if id, ok := strings.CutPrefix(name, manifestDir); ok && !seen[name] {
			next = append(next, ID(id))
		}
		seen[name] = true
	}
	for _, name := range names {
		visit(name)
	}
	for len(next) > 0 {
		level := next
		next = nil
		err := inParallel(ctx, level, func(ctx context.Context, id ID) error {
			m, err := load(ctx, id)
			if m == nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, p := range m.packs {
				visit(p.name())
			}
			for _, kept := range m.Keep {
				visit(kept.name())
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
