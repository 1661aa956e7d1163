package overlay

import (
	"io/fs"
	"sync"
	"sync/atomic"
)

// A node is an inode of the front end. It outlives its attachment, as the kernel's page cache
// belongs to it.
type node struct {
	id       uint64
	size     int64
	released chan struct{} // signalled at each close
	spoiled  atomic.Bool   // the page cache may differ from the File

	changing   sync.RWMutex // held for reading by each change, so that detach can wait for them
	attachment atomic.Pointer[attachment]

	// These are guarded by FrontEnd.mu.
	tag     cacheTag
	uid     uint32
	opens   int
	lookups uint64 // the kernel's references
}

// change runs apply if the node is attached.
func (n *node) change(apply func(*attachment) error) error {
	n.changing.RLock()
	defer n.changing.RUnlock()
	err := fs.ErrClosed
	if a := n.attachment.Load(); a != nil {
		err = apply(a)
	}
	if err != nil {
		n.spoiled.Store(true)
	}
	return err
}

func (n *node) detach() {
	n.changing.Lock()
	a := n.attachment.Swap(nil)
	n.changing.Unlock()
	if a.wroteBack.Load() && !n.spoiled.Load() {
		a.file.uncacheLive()
	}
}

// uncacheLive drops the second copy of pages that the front end's cache holds. Nobody waits for it.
func (f *File) uncacheLive() {
	if layers, err := f.hold(); err == nil {
		go func() {
			defer layers.release()
			layers.live().file.uncache()
		}()
	}
}
