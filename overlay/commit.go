package overlay

import (
	"fmt"
	"slices"
)

// Flush makes every write that has returned durable. It does no I/O if nothing has changed.
func (f *File) Flush() error {
	f.committing.Lock()
	defer f.committing.Unlock()
	return f.commit()
}

// commit flushes the layers, and then the manifest if it differs. The caller holds f.committing.
func (f *File) commit() error {
	layers, err := f.hold()
	if err != nil {
		return err
	}
	defer layers.release()
	if err := layers.flush(); err != nil {
		return err
	}
	if !f.uncertain && slices.Equal(layers, f.committed) {
		return nil
	}
	f.uncertain = true
	if err := publish(f.dir, layers.manifest(f.baseSize), f.committed == nil || f.strays != nil, f.strays); err != nil {
		return err
	}
	for _, l := range f.committed {
		l.retired.Store(!slices.Contains(layers, l))
	}
	f.committed.release()
	f.committed, f.uncertain, f.strays = layers.retain(), false, nil
	return nil
}

// publish writes a manifest, and removes the files that it makes needless. The directory's
// own name is synced too if it may be new.
func publish(dir directory, m manifest, maybeNew bool, strays []string) error {
	if err := writeManifest(dir, m); err != nil {
		return err
	}
	if maybeNew {
		if err := dir.syncParent("sync directory name"); err != nil {
			return err
		}
	}
	for _, name := range append(strays, pendingName) {
		_ = dir.remove("remove stray", name) // the next Open finds what is left
	}
	return nil
}

// Grow extends the file with zeros, and flushes it. A VMM sees the new size at the next Attach.
func (f *File) Grow(size int64) error {
	if err := checkSize(size); err != nil {
		return err
	}
	f.committing.Lock()
	defer f.committing.Unlock()
	if size == f.Size() {
		return nil
	}
	return f.modify(noCache, func(layers chain) error { return f.grow(layers.live(), size) })
}

func (f *File) grow(live *layer, size int64) error {
	old := f.Size()
	if size < old {
		return fmt.Errorf("an overlay cannot shrink from %d to %d bytes", old, size)
	}
	if err := live.lengthen(size); err != nil {
		return err
	}
	if f.next != nil {
		f.next.discard()
		f.next = nil
	}
	// The size is durable before anything is written past the old end, so a power cut leaves
	// nothing there for a later Grow to uncover.
	live.size, f.uncertain = size, true
	if err := f.commit(); err != nil {
		live.size = old
		return err
	}
	f.size.Store(size)
	return nil
}

// lengthen never shortens the file: a failed Grow may have left a manifest with a larger size.
func (l *layer) lengthen(size int64) error {
	length, err := l.file.length()
	if err != nil {
		return err
	}
	l.markUnsynced()
	return l.file.truncate("grow layer", max(length, layerLength(size)))
}
