package seeds

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Ref is a named, mutable pointer. Refs are gc's roots.
type Ref struct {
	Manifest ID // may be empty
	Keep     []ID
	Fence    uint64
	Data     []byte
	Version  string // set by reads; "" means that it does not exist
}

type refDocument struct {
	Format   int
	Nonce    string // makes every write's bytes, and so its version, unique
	Manifest ID     `json:",omitempty"`
	Keep     []ID   `json:",omitempty"`
	Fence    uint64 `json:",omitempty"`
	Data     []byte `json:",omitempty"`
}

func (r Ref) manifests() []ID {
	return slices.DeleteFunc(append([]ID{r.Manifest}, r.Keep...), func(id ID) bool { return id == "" })
}

// refSuffix lets both "a" and "a/b" be refs, in a directory too.
const refSuffix = ".ref"

func refObject(name string) (string, error) {
	valid := len(name) <= 800 && !strings.Contains(name, refSuffix+"/") &&
		!strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == '\\' })
	for part := range strings.SplitSeq(name, "/") {
		valid = valid && part != "" && part != "." && part != ".." && len(part) <= 255-len(refSuffix)
	}
	if !valid {
		return "", fmt.Errorf("%.100q is not a ref's name: use a relative path of printable ASCII, with no . or .. in it", name)
	}
	return refDir + name + refSuffix, nil
}

// Ref reads a ref from the store; refs are never cached.
func (s *Store) Ref(ctx context.Context, name string) (Ref, error) {
	object, err := refObject(name)
	if err != nil {
		return Ref{}, err
	}
	doc, version, err := readDocument[refDocument](ctx, s, object)
	if err != nil {
		return Ref{}, err
	}
	return Ref{doc.Manifest, doc.Keep, doc.Fence, doc.Data, version}, nil
}

// SwapRef writes a ref if it still has next.Version and no higher fence, and returns its new version.
// It fails with ErrNotFound rather than name a manifest that is gone.
func (s *Store) SwapRef(ctx context.Context, name string, next Ref) (string, error) {
	current, err := s.admit(ctx, name, next)
	if err != nil {
		return "", err
	}
	var added []string
	for _, id := range next.manifests() {
		if err := id.check(); err != nil {
			return "", err
		}
		if id != current.Manifest && !slices.Contains(current.Keep, id) {
			added = append(added, id.name())
		}
	}
	if err := s.hold(ctx, added...); err != nil {
		return "", err
	}
	object, _ := refObject(name) // admit has checked it
	doc := refDocument{formatVersion, rand.Text(), next.Manifest, next.Keep, next.Fence, next.Data}
	version, err := swapDocument(ctx, s, object, doc, next.Version)
	if errors.Is(err, ErrConflict) {
		if _, why := s.admit(ctx, name, next); errors.Is(why, ErrFenced) {
			err = why
		}
	}
	if err != nil {
		return "", err
	}
	return version, nil
}

// admit returns the ref that next may replace.
func (s *Store) admit(ctx context.Context, name string, next Ref) (Ref, error) {
	current, err := s.Ref(ctx, name)
	switch {
	case err != nil && !errors.Is(err, ErrNotFound):
		return Ref{}, err
	case next.Fence < current.Fence:
		return Ref{}, fmt.Errorf("ref %s has fence %d, not %d: %w", name, current.Fence, next.Fence, ErrFenced)
	case next.Version != current.Version:
		return Ref{}, fmt.Errorf("ref %s: %w", name, ErrConflict)
	}
	return current, nil
}

// DeleteRef removes a ref, if it exists.
func (s *Store) DeleteRef(ctx context.Context, name string) error {
	object, err := refObject(name)
	if err != nil {
		return err
	}
	return s.remove(ctx, object)
}

// Refs lists the full names that begin with prefix, sorted.
func (s *Store) Refs(ctx context.Context, prefix string) ([]string, error) {
	if _, err := refObject(prefix + "x"); err != nil {
		return nil, err
	}
	return s.refNames(ctx, prefix, func(error) error { return nil })
}

// refNames asks stray what to do about an object among the refs that is not named like one.
func (s *Store) refNames(ctx context.Context, prefix string, stray func(error) error) ([]string, error) {
	found, err := s.list(ctx, refDir+prefix)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, o := range found {
		name, ok := strings.CutSuffix(o.name[len(refDir):], refSuffix)
		if ok && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		} else if !ok && o.size > 0 { // some S3 servers list folders, as empty objects
			if err := stray(fmt.Errorf("%s is not a ref, so move it out of the store: %w", o.name, ErrCorrupt)); err != nil {
				return nil, err
			}
		}
	}
	slices.Sort(names)
	return names, nil
}

// UpdateRef changes a ref, and starts again if another writer came first. change gets a ref with
// no Version if there is none, and returns nil to leave it as it is.
func (s *Store) UpdateRef(ctx context.Context, name string, change func(Ref) (*Ref, error)) error {
	for {
		current, err := s.Ref(ctx, name)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		next, err := change(current)
		if err != nil || next == nil {
			return err
		}
		next.Version = current.Version
		if _, err := s.SwapRef(ctx, name, *next); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}
