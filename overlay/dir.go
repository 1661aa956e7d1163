package overlay

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// releaseWait is how long Close waits to hear that a dead VMM's files are closed.
const releaseWait = time.Second

// Dir is a directory of the front end that holds one VM's files.
type Dir struct {
	fe  *FrontEnd
	id  uint64
	uid uint32

	files map[string]*node // guarded by fe.mu; nil once closed
}

// nodeName is the name of a Dir, or of any file, in the mount's root. A file's is for the
// helper, and keeps the inode in the kernel's cache while the file is in no Dir.
func nodeName(id uint64) string { return strconv.FormatUint(id, 10) }

// NewDir makes an empty directory that only uid, and root, can enter.
func (fe *FrontEnd) NewDir(uid int) (*Dir, error) {
	if uid < 0 {
		return nil, fmt.Errorf("overlay: %d is not a user ID", uid)
	}
	fe.mu.Lock()
	defer fe.mu.Unlock()
	fe.lastID++
	d := &Dir{fe: fe, id: fe.lastID, uid: uint32(uid), files: map[string]*node{}}
	fe.dirs[d.id] = d
	return d, nil
}

// Path is where other processes find the directory.
func (d *Dir) Path() string { return filepath.Join(d.fe.path, nodeName(d.id)) }

// Attach makes f appear as name. The kernel's cache of it from the last Attach is kept if the
// content is the same. Until Close, that cache does not see writes made directly to f.
func (d *Dir) Attach(name string, f *File) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("attach %q: %w", name, fs.ErrInvalid)
	}
	old, tag, err := f.retag()
	if err != nil {
		return fmt.Errorf("attach %s: %w", name, err)
	}
	d.fe.mu.Lock()
	defer d.fe.mu.Unlock()
	if d.files == nil {
		return fmt.Errorf("attach %s: %w", name, fs.ErrClosed)
	} else if d.files[name] != nil {
		return fmt.Errorf("attach %s: %w", name, fs.ErrExist)
	}
	n := d.fe.nodeFor(old, f.Size())
	n.tag, n.uid, d.files[name] = tag, d.uid, n
	n.attachment.Store(&attachment{file: f, tag: tag})
	return nil
}

// Sync pushes the kernel's dirty pages of a file into its File, without flushing that. It fails
// while any page that the kernel has written back, at any time, is not in the File.
func (d *Dir) Sync(name string) error {
	d.fe.mu.RLock()
	n := d.files[name]
	d.fe.mu.RUnlock()
	err := fs.ErrNotExist
	if n != nil {
		err = d.fe.sync(n)
	}
	if err != nil {
		return fmt.Errorf("write back %s: %w", name, err)
	}
	return nil
}

func (fe *FrontEnd) sync(n *node) error {
	pushed := fe.helper.call("Sync", nodeName(n.id))
	if err := n.change(func(a *attachment) error { return a.settle(0, n.size) }); err != nil {
		return err
	}
	return pushed
}

// Close detaches the files and removes the directory, after the VMM has exited. Nothing is
// written to a File through it afterwards.
func (d *Dir) Close() {
	d.fe.mu.Lock()
	files := d.files
	d.files = nil
	d.fe.mu.Unlock()
	if files == nil {
		return
	}
	var closing sync.WaitGroup
	for _, n := range files {
		closing.Go(func() {
			if d.fe.sync(n) != nil {
				n.spoiled.Store(true)
			}
			d.fe.awaitRelease(n)
			n.detach()
			d.fe.park(n)
		})
	}
	closing.Wait()
	_ = d.fe.helper.call("Rmdir", nodeName(d.id)) // or else memory pressure frees the names
	d.fe.mu.Lock()
	defer d.fe.mu.Unlock()
	delete(d.fe.dirs, d.id)
}

// awaitRelease waits for word that n is closed, which the kernel sends in the background.
func (fe *FrontEnd) awaitRelease(n *node) {
	for deadline := time.After(releaseWait); ; {
		fe.mu.RLock()
		opens := n.opens
		fe.mu.RUnlock()
		if opens == 0 {
			return
		}
		select {
		case <-n.released:
		case <-deadline:
			return
		}
	}
}
