package hibernate

import (
	"context"

	"torpor/hibernate/storage"
)

// retire lets a replaced VM finish its open requests, and then stops it. Until then its image,
// though a checkpoint, is still changing.
func (o *owned) retire(old *instance) {
	m, e := o.m, o.e
	old.door.shut()
	e.mu.Lock()
	if e.retiring == nil {
		e.retiring = map[*instance]bool{}
	}
	e.retiring[old] = true
	e.mu.Unlock()
	finish := func() {
		old.drain(m.ctx, retirePatience)
		e.finishRetiring(old)
		_ = m.with(m.ctx, e, func(*owned) error { return nil }) // its upload is now due
	}
	if !m.background(finish) {
		e.finishRetiring(old)
	}
}

func (e *entry) finishRetiring(old *instance) {
	old.retired.Do(func() {
		_ = old.shutDown(context.Background()) // if it does not exit in good order, its disks are as after a power cut
		old.close()
		_ = old.dir.DiscardMemory(&old.opened) // it goes with the checkpoint otherwise
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.retiring, old)
	})
}

// endRetiring stops replaced VMs now, whatever is open on them.
func (o *owned) endRetiring() {
	o.e.mu.Lock()
	var all []*instance
	for old := range o.e.retiring {
		all = append(all, old)
	}
	o.e.mu.Unlock()
	for _, old := range all {
		o.e.finishRetiring(old)
	}
}

func (e *entry) isRetiring(img *storage.Image) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for old := range e.retiring {
		if old.opened.ID == img.ID {
			return true
		}
	}
	return false
}
