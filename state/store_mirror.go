package state

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"torpor/seeds"
)

const mirrorRefs = "records/"

// MirroredApps is followed by an app's ID in the name of the ref that holds its record.
const MirroredApps = mirrorRefs + recordPrefix

// StoreMirror is a Mirror in a store's refs. A ref's fence is the revision, so an older copy
// cannot replace a newer one.
type StoreMirror struct{ Store *seeds.Store }

// Put implements Mirror.
func (m StoreMirror) Put(ctx context.Context, key string, revision uint64, data []byte, generations []string) error {
	next := seeds.Ref{Fence: revision, Data: data}
	for _, generation := range generations {
		next.Keep = append(next.Keep, seeds.ID(generation))
	}
	for {
		current, err := m.Store.Ref(ctx, mirrorRefs+key)
		if err != nil && !errors.Is(err, seeds.ErrNotFound) {
			return err
		}
		if current.Fence >= revision {
			return nil
		}
		next.Version = current.Version
		if _, err := m.Store.SwapRef(ctx, mirrorRefs+key, next); !errors.Is(err, seeds.ErrConflict) && !errors.Is(err, seeds.ErrFenced) {
			return err
		}
	}
}

// Delete implements Mirror.
func (m StoreMirror) Delete(ctx context.Context, key string) error {
	return m.Store.DeleteRef(ctx, mirrorRefs+key)
}

// All implements Mirror.
func (m StoreMirror) All(ctx context.Context) ([][]byte, error) {
	names, err := m.Store.Refs(ctx, mirrorRefs)
	if err != nil {
		return nil, err
	}
	all := make([][]byte, len(names))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(32)
	for i, name := range names {
		readers.Go(func() error {
			ref, err := m.Store.Ref(ctx, name)
			if all[i] = ref.Data; errors.Is(err, seeds.ErrNotFound) {
				return nil // a tombstone, dropped since the listing
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(data []byte) bool { return data == nil }), nil
}
