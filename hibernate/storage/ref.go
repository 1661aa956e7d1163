package storage

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"torpor/seeds"
)

// An app's ref in the store holds a ledger of its durable state, from which any node can go
// on. It also keeps from collection all that the app's local files are based on.

// RefPrefix is followed by an app's ID in the name of its ref.
const RefPrefix = "apps/"

func (d Dir) refName() string { return RefPrefix + d.id }

// Ref is a ledger made ready for Publish.
type Ref struct {
	ref    seeds.Ref
	listed []string // the names of the states in it
}

// Ref returns what the store should say of this ledger.
func (l *Ledger) Ref() (Ref, error) {
	ref := seeds.Ref{Fence: l.Fence}
	for _, img := range l.images() {
		ref.Keep = append(ref.Keep, img.manifests()...)
	}
	remote := Ledger{Format: ledgerFormat, Fence: l.Fence, Published: true}
	for _, c := range l.Checkpoints {
		if c.Stored != "" {
			ref.Keep = append(ref.Keep, c.Stored)
			remote.Checkpoints = append(remote.Checkpoints, c.InStore())
		}
	}
	ref.Keep = distinct(ref.Keep)
	newest := l.NewestStored()
	if newest == nil {
		return Ref{ref: ref}, nil
	}
	remote.Head = newest.InStore()
	remote.Live = remote.Head.Image
	var listed []string
	for _, c := range remote.states() {
		c.Listed, listed = true, append(listed, c.Name)
	}
	var err error
	ref.Data, err = json.Marshal(remote)
	return Ref{ref, listed}, err
}

// Confirm notes that a ref, made of this ledger or an earlier one, has been published.
func (l *Ledger) Confirm(published Ref) {
	for _, c := range l.states() {
		c.Listed = c.Listed || slices.Contains(published.listed, c.Name)
	}
	now, err := l.Ref()
	l.Published = err == nil && slices.Equal(now.ref.Keep, published.ref.Keep) && slices.Equal(now.ref.Data, published.ref.Data)
}

// InStore describes a stored checkpoint without its local files.
func (c *Checkpoint) InStore() *Checkpoint {
	other := *c
	other.Image = c.Image.InStore(c.Stored)
	return &other
}

// Publish replaces the app's ref. It fails with seeds.ErrFenced if a later owner has written it.
func (d Dir) Publish(ctx context.Context, next Ref) error {
	return d.store.UpdateRef(ctx, d.refName(), func(seeds.Ref) (*seeds.Ref, error) { return &next.ref, nil })
}

// Protect adds what an image needs from the store to what the app's ref keeps. It comes before
// the commit of an image whose bases nothing else names, since Publish may fail for long.
func (d Dir) Protect(ctx context.Context, img *Image) error {
	if slices.Equal(distinct(img.manifests()), []seeds.ID{seeds.ID(img.Release.Generation)}) { // the app's record keeps that
		return nil
	}
	return d.store.UpdateRef(ctx, d.refName(), func(ref seeds.Ref) (*seeds.Ref, error) {
		kept := len(ref.Keep)
		if ref.Keep = distinct(append(ref.Keep, img.manifests()...)); len(ref.Keep) == kept {
			return nil, nil
		}
		return &ref, nil
	})
}

func distinct(ids []seeds.ID) []seeds.ID {
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id seeds.ID) bool { return id == "" })
}

// Fetch returns the app's durable state, or nil if the store has none.
func (d Dir) Fetch(ctx context.Context) (*Ledger, error) {
	ref, err := d.store.Ref(ctx, d.refName())
	if errors.Is(err, seeds.ErrNotFound) || err == nil && len(ref.Data) == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	l, err := parseLedger(ref.Data)
	if err == nil {
		l.Live = l.Live.Copy() // it will have files of its own
	}
	return l, err
}

// Purge deletes the app from this node and from the store.
func (d Dir) Purge(ctx context.Context) error {
	if err := d.Remove(); err != nil {
		return err
	}
	if err := d.store.DeleteRef(ctx, d.refName()); !errors.Is(err, seeds.ErrNotFound) {
		return err
	}
	return nil
}
