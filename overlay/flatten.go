package overlay

import (
	"context"
	"io/fs"
	"slices"
)

const (
	// shortChain is how many frozen layers are not worth merging.
	shortChain = 4
	// layerCost is what any layer weighs, in bytes, so that small ones are merged readily.
	layerCost = 1 << 20
)

// Flatten merges frozen layers if there are many, beside reads, writes and seals.
func (f *File) Flatten(ctx context.Context) error {
	f.flattening.Lock()
	defer f.flattening.Unlock()
	layers, err := f.hold()
	if err != nil {
		return err
	}
	defer layers.release()
	old, err := layers.frozen().worthMerging()
	if err != nil || len(old) < 2 {
		return err
	}
	// Once they are in the manifest, the commit that drops them also removes them.
	newest := old[len(old)-1]
	if err := f.commitSeal(newest.seq); err != nil {
		return err
	}
	merged, err := createLayer(f.dir, newest.seq, newest.size)
	if err != nil {
		return err
	}
	if err = merged.fill(ctx, old); err == nil {
		err = f.replace(old, merged)
	}
	if err != nil {
		merged.discard()
		return err
	}
	return f.Flush()
}

// worthMerging returns the newest layers, from the oldest one that is outweighed by those above
// it or mostly hidden by them. So a block is copied a logarithmic number of times, and the
// space of hidden blocks comes back.
func (c chain) worthMerging() (chain, error) {
	if len(c) <= shortChain {
		return nil, nil
	}
	size := c[len(c)-1].size
	visible, err := c.storedBytes(size)
	if err != nil {
		return nil, err
	}
	var merge chain
	var above int64
	for i, l := range slices.Backward(c) {
		own, err := chain{l}.storedBytes(size)
		if err != nil {
			return nil, err
		}
		weight := max(visible[l], layerCost)
		if weight <= above || own[l] > 2*visible[l] {
			merge = c[i:]
		}
		above += weight
	}
	return merge, nil
}

// fill durably gives an empty layer the content of a chain.
func (l *layer) fill(ctx context.Context, from chain) error {
	err := from.scan(l.size, func(r run) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if r.state == stored {
			if err := l.file.copyFrom("merge data", r.layer.file, r.inFile()); err != nil {
				return err
			}
		}
		return l.mark(r.from, r.to, r.state)
	})
	if err != nil {
		return err
	}
	return l.flush()
}

func (f *File) replace(old chain, merged *layer) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.layers == nil {
		return fs.ErrClosed
	}
	at := slices.Index(f.layers, old[0])
	f.layers = slices.Concat(f.layers[:at], chain{merged}, f.layers[at+len(old):])
	old.release()
	return nil
}
