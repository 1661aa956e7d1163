package overlay

import (
	"container/list"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	maxRequest = 1 << 20
	// maxBackground is the most that the kernel allows. All guests share it, so with less, one
	// guest's prefetch from a slow base would stall the others.
	maxBackground = 1<<16 - 1
	// maxInflight bounds the buffers of writes instead. A waiting read holds none.
	maxInflight = 64 << 20
	// maxIdleNodes bounds the detached files whose page cache is remembered.
	maxIdleNodes = 16384
)

// FrontEnd serves Files to VMMs through one FUSE mount.
type FrontEnd struct {
	path    string
	helper  *helper
	reads   atomic.Int64
	closing sync.Once

	mu     sync.RWMutex // guards the rest, and the fields of Dir and node that say so
	lastID uint64       // node IDs are never reused
	dirs   map[uint64]*Dir
	nodes  map[uint64]*node
	idle   map[cacheTag]*list.Element // detached nodes with a good cache
	byAge  list.List                  // of the same *node, oldest first
}

// Mount serves an empty front end at dir, in place of one that a dead server left.
// This process must never use the files under it: see RunHelper.
func Mount(dir string) (*FrontEnd, error) {
	if os.Getenv(helperEnv) != "" {
		return nil, errors.New("main must begin with overlay.RunHelper")
	}
	path, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	fe := &FrontEnd{
		path: path, helper: &helper{mount: path}, lastID: fuse.FUSE_ROOT_ID,
		dirs: map[uint64]*Dir{}, nodes: map[uint64]*node{}, idle: map[cacheTag]*list.Element{},
	}
	device, err := mountDevice(path)
	if err != nil {
		return nil, fmt.Errorf("mount FUSE at %s (it needs root and /dev/fuse): %w", path, err)
	}
	if err := fe.serve(device); err != nil {
		return nil, errors.Join(err, fe.Close())
	}
	return fe, nil
}

// mountDevice mounts by hand, as the library would let children inherit the device, which would
// keep the mount alive after the server, and would open the mount from this process.
func mountDevice(path string) (int, error) {
	if err := unix.Statfs(path, new(unix.Statfs_t)); errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) {
		_ = unix.Unmount(path, unix.MNT_DETACH) // the dead server's helper may be quicker
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return 0, err
	}
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	options := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=0,max_read=%d,allow_other,default_permissions",
		device, unix.S_IFDIR, maxRequest)
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME
	if err := unix.Mount("torpor", path, "fuse.torpor", flags, options); err != nil {
		unix.Close(device)
		return 0, err
	}
	return device, nil
}

func (fe *FrontEnd) serve(device int) error {
	server, err := fuse.NewServer(&fileSystem{fuse.NewDefaultRawFileSystem(), fe}, fmt.Sprint("/dev/fd/", device), &fuse.MountOptions{
		MaxWrite:                 maxRequest,
		MaxBackground:            maxBackground,
		MaxInflightRequestBytes:  maxInflight,
		DisableXAttrs:            true,
		DisableSplice:            true,
		DisableReadDirPlus:       true,
		ExplicitDataCacheControl: true,
		ExtraCapabilities:        fuse.CAP_WRITEBACK_CACHE | fuse.CAP_ASYNC_DIO | fuse.CAP_HANDLE_KILLPRIV_V2,
		DisabledCapabilities:     fuse.CAP_PASSTHROUGH,
	})
	if err != nil {
		return fmt.Errorf("serve FUSE at %s: %w", fe.path, err)
	}
	go server.Serve()
	_, err = fe.helper.connect(nil)
	return err
}

// Close unmounts. Any process that still uses a file gets errors.
func (fe *FrontEnd) Close() error {
	var err error
	fe.closing.Do(func() {
		// Forcing ends the connection even if a jail still has a bind mount of it.
		err = unix.Unmount(fe.path, unix.MNT_FORCE|unix.MNT_DETACH)
		fe.helper.close()
	})
	if err != nil {
		return fmt.Errorf("unmount %s: %w", fe.path, err)
	}
	return nil
}

// Reads counts the reads that the kernel's cache could not answer.
func (fe *FrontEnd) Reads() int64 { return fe.reads.Load() }

func (fe *FrontEnd) node(id uint64) *node {
	fe.mu.RLock()
	defer fe.mu.RUnlock()
	return fe.nodes[id]
}

// nodeFor returns the idle node whose cache has that tag, or a new one. The caller holds fe.mu.
func (fe *FrontEnd) nodeFor(tag cacheTag, size int64) *node {
	if at, ok := fe.idle[tag]; ok {
		n := at.Value.(*node)
		fe.leaveIdle(n)
		if !n.spoiled.Load() {
			return n
		}
		delete(fe.nodes, n.id)
	}
	fe.lastID++
	n := &node{id: fe.lastID, size: size, released: make(chan struct{}, 1)}
	fe.nodes[n.id] = n
	return n
}

// leaveIdle reports whether n was idle. The caller holds fe.mu.
func (fe *FrontEnd) leaveIdle(n *node) bool {
	at, ok := fe.idle[n.tag]
	if ok {
		fe.byAge.Remove(at)
		delete(fe.idle, n.tag)
	}
	return ok
}

// park keeps a detached node for the next Attach of the same content, if its cache is good.
func (fe *FrontEnd) park(n *node) {
	fe.mu.Lock()
	evict := n
	if n.opens == 0 && n.lookups > 0 && !n.spoiled.Load() {
		fe.idle[n.tag], evict = fe.byAge.PushBack(n), nil
		if len(fe.idle) > maxIdleNodes {
			evict = fe.byAge.Front().Value.(*node)
			fe.leaveIdle(evict)
		}
	}
	fe.mu.Unlock()
	if evict == nil {
		return
	}
	_ = fe.helper.call("Unlink", nodeName(evict.id)) // or else memory pressure frees the cache
	fe.mu.Lock()
	defer fe.mu.Unlock()
	delete(fe.nodes, evict.id)
}
