package seeds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Source is one file of an image: its Base, or zeros, with Changed and then Zeros laid on top.
type Source struct {
	Name string
	Size int64

	Base     ID     // optional; its chunks are carried over with no read
	BaseName string // the file in Base; default Name

	Changed []Extent    // read from Data
	Zeros   []Extent    // never read
	Data    io.ReaderAt // read by one goroutine at a time, and not after Put returns

	Hot []Extent // the working set: packed together, fetched first; default Base's
}

// Image is what a manifest describes. It keeps the manifests in Keep from gc, but of a Base only the chunks.
type Image struct {
	Files []Source
	Meta  []byte
	Keep  []ID
}

// PutStats says what a Put added to the store, after compression.
type PutStats struct {
	NewBytes  int64            // chunks and manifest
	FileBytes map[string]int64 // chunks, by file
}

// put is the state of one Put.
type put struct {
	*Store
	packing *errgroup.Group

	mu     sync.Mutex
	chunks map[digest]*chunk // those that it has stored or is storing
	held   map[string]bool   // objects that it relies on; false for those that turned out to be gone
	stats  PutStats
}

// Put stores an image durably, and leaves what it read in the cache. gc spares the image for
// the grace period: name it in a ref before that ends.
func (s *Store) Put(ctx context.Context, image Image) (ID, PutStats, error) {
	if err := image.check(); err != nil {
		return "", PutStats{}, err
	}
	p := &put{Store: s, chunks: map[digest]*chunk{}, held: map[string]bool{}, stats: PutStats{FileBytes: map[string]int64{}}}
	defer p.letGo()
	files, err := p.storeFiles(ctx, image)
	if err != nil {
		return "", PutStats{}, err
	}
	id, err := p.publish(ctx, encodeManifest(image.Meta, image.Keep, files))
	if err != nil {
		return "", PutStats{}, err
	}
	return id, p.stats, nil
}

func (image Image) check() error {
	names := map[string]bool{}
	for _, src := range image.Files {
		if src.Name == "" || names[src.Name] {
			return fmt.Errorf("each file of an image needs a name of its own, and %q is not one", src.Name)
		}
		names[src.Name] = true
		if src.Size < 0 || src.Size > maxFileSize {
			return fmt.Errorf("file %s: size %d is out of range", src.Name, src.Size)
		}
		for _, e := range slices.Concat(src.Changed, src.Zeros, src.Hot) {
			if e.Off < 0 || e.Len < 0 || e.Off > maxFileSize || e.Len > maxFileSize {
				return fmt.Errorf("file %s: extent %v is out of range", src.Name, e)
			}
		}
	}
	return nil
}

func (p *put) storeFiles(ctx context.Context, image Image) ([]*file, error) {
	needed := slices.Clone(image.Keep)
	for _, src := range image.Files {
		if src.Base != "" {
			needed = append(needed, src.Base)
		}
	}
	for _, id := range needed {
		if err := p.rely(ctx, id); err != nil {
			return nil, err
		}
	}
	var drafts []*draft
	for _, src := range image.Files {
		d, err := p.newDraft(ctx, src)
		if err != nil {
			return nil, err
		}
		defer d.close()
		drafts = append(drafts, d)
	}
	for _, step := range []func(*draft, context.Context) error{(*draft).storeChanges, (*draft).compact} {
		if err := p.pass(ctx, drafts, step); err != nil {
			return nil, err
		}
	}
	files := make([]*file, len(drafts))
	for i, d := range drafts {
		files[i] = &d.file
	}
	return files, nil
}

// pass reads the files in turn, while their packs are made and uploaded behind it.
func (p *put) pass(ctx context.Context, drafts []*draft, step func(*draft, context.Context) error) error {
	p.packing, ctx = errgroup.WithContext(ctx)
	p.packing.Go(func() error {
		for _, d := range drafts {
			if err := step(d, ctx); err != nil {
				return fmt.Errorf("file %s: %w", d.name, err)
			}
		}
		return nil
	})
	if err := p.packing.Wait(); err != nil {
		return err
	}
	for _, d := range drafts {
		d.apply()
	}
	return nil
}

func (p *put) publish(ctx context.Context, data []byte) (ID, error) {
	if len(data) > maxManifestSize {
		return "", errors.New("the image has too many pieces: its manifest would pass 256 MiB")
	}
	m, err := decodeManifest(data)
	if err != nil {
		return "", err
	}
	sealed := p.vault.box(m.id.name()).seal(nil, data)
	if err := p.create(ctx, m.id.name(), sealed); err != nil {
		return "", err
	}
	// Free, unless this Put has outlasted its holds.
	relied := slices.DeleteFunc(slices.Collect(maps.Keys(p.held)), func(name string) bool { return !p.held[name] })
	if err := p.hold(ctx, relied...); err != nil {
		return "", err
	}
	p.stats.NewBytes += int64(len(sealed))
	p.remember(m, data)
	p.known.addNew(m, p.chunks)
	return m.id, nil
}

// rely keeps a manifest, and so its chunks, from gc until the Put ends.
func (p *put) rely(ctx context.Context, id ID) error {
	if err := id.check(); err != nil {
		return err
	}
	p.mu.Lock()
	alive, seen := p.held[id.name()]
	p.mu.Unlock()
	if !seen {
		err := p.hold(ctx, id.name())
		if alive = err == nil; !alive && !errors.Is(err, ErrNotFound) {
			return err
		}
		p.track(id.name(), alive)
	}
	if !alive {
		return fmt.Errorf("%s: %w", id.name(), ErrNotFound)
	}
	return nil
}

func (p *put) track(name string, alive bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, seen := p.held[name]; !seen {
		if p.held[name] = alive; alive {
			p.holds.use(name, 1)
		}
	}
}

func (p *put) letGo() {
	for name, alive := range p.held {
		if alive {
			p.holds.use(name, -1)
		}
	}
}

func (p *put) newDraft(ctx context.Context, src Source) (*draft, error) {
	d := &draft{put: p, file: file{name: src.Name, size: src.Size}, data: src.Data}
	d.zeros = union(src.Zeros).within(src.Size)
	d.changed = union(src.Changed).within(src.Size).minus(d.zeros)
	if d.data == nil && len(d.changed) > 0 {
		return nil, fmt.Errorf("file %s has changes but no data", src.Name)
	}
	hot := src.Hot
	if src.Base != "" {
		var err error
		if d.base, err = p.Reader(ctx, src.Base, cmp.Or(src.BaseName, src.Name)); err != nil {
			return nil, err
		}
		d.pieces = d.base.file.pieces
		if len(hot) == 0 {
			hot = d.base.file.hot
		}
		if src.Size < d.base.Size() {
			d.zeros = union(d.zeros, []Extent{between(src.Size, roundUp(d.base.Size()))})
		}
	}
	d.hot = union(hot).within(src.Size).outward()
	return d, nil
}
