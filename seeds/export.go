package seeds

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
)

// Export is some refs, each as it was at one instant, and all that they reach. No gc takes any
// of it until Close.
type Export struct {
	store *Store
	refs  map[string][]byte // the objects, by name
	roots []string
}

// NewExport returns one with no refs.
func (s *Store) NewExport() *Export { return &Export{store: s, refs: map[string][]byte{}} }

// Close lets gc have what the refs no longer reach.
func (x *Export) Close() {
	for _, name := range x.roots {
		x.store.holds.use(name, -1)
	}
	x.roots = nil
}

// Add takes refs as they are now. Those that do not exist are left out.
func (x *Export) Add(ctx context.Context, names []string) (err error) {
	// Between the read and the hold, a ref may move on and gc take what it named.
	for range 3 {
		var roots []string
		if roots, err = x.read(ctx, names); err != nil {
			return err
		}
		before := len(x.roots)
		x.roots = append(x.roots, roots...)
		for _, name := range roots {
			x.store.holds.use(name, 1)
		}
		if err = x.store.hold(ctx, roots...); !errors.Is(err, ErrNotFound) {
			return err
		}
		for _, name := range roots {
			x.store.holds.use(name, -1)
		}
		x.roots = x.roots[:before]
	}
	return err
}

func (x *Export) read(ctx context.Context, names []string) ([]string, error) {
	var mu sync.Mutex
	roots := marks{}
	err := inParallel(ctx, names, func(ctx context.Context, name string) error {
		object, err := refObject(name)
		if err != nil {
			return err
		}
		doc, _, err := readDocument[refDocument](ctx, x.store, object)
		mu.Lock()
		defer mu.Unlock()
		if errors.Is(err, ErrNotFound) {
			delete(x.refs, object)
			return nil
		} else if err != nil {
			return err
		}
		for _, id := range (Ref{Manifest: doc.Manifest, Keep: doc.Keep}).manifests() {
			roots[id.name()] = true
		}
		data, err := json.Marshal(doc)
		x.refs[object] = x.store.vault.box(object).seal(nil, data)
		return err
	})
	return slices.Collect(maps.Keys(roots)), err
}

// Objects verifies the export, and then passes each object to emit as the store holds it.
func (x *Export) Objects(ctx context.Context, emit func(name string, data []byte) error) error {
	v := &verifier{Store: x.store, checked: map[chunkPlace]bool{}}
	reached := marks{formatName: true}
	if err := walk(ctx, reached, x.roots, v.check); err != nil {
		return err
	}
	if problems := v.report.Problems; len(problems) > 0 {
		return fmt.Errorf("the store has %w, which `torpor seeds verify` lists: %s", ErrCorrupt, problems[0])
	}
	for _, name := range slices.Sorted(maps.Keys(reached)) {
		data, _, err := x.store.get(ctx, name)
		if err == nil {
			err = emit(name, data)
		}
		if err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(x.refs)) {
		if err := emit(name, x.refs[name]); err != nil {
			return err
		}
	}
	return nil
}

// Import returns a function that durably writes an export's objects into a new directory store.
// One that came from S3 stays encrypted.
func Import(dir string) (put func(ctx context.Context, name string, data []byte) error, err error) {
	d, err := openDirectory(dir)
	return func(ctx context.Context, name string, data []byte) error {
		if !exported(name) {
			return fmt.Errorf("%.100q is not an object of a store: %w", name, ErrCorrupt)
		}
		if err := makeDir(d.path(path.Dir(name))); err != nil {
			return err
		}
		return d.put(ctx, name, data)
	}, err
}

func exported(name string) bool {
	switch dir, rest, _ := strings.Cut(name, "/"); dir + "/" {
	case manifestDir:
		return isHex(rest, len(digest{}))
	case packDir:
		return isHex(rest, len(packID{}))
	case refDir:
		object, err := refObject(strings.TrimSuffix(rest, refSuffix))
		return err == nil && object == name
	}
	return name == formatName
}
