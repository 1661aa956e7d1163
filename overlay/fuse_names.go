package overlay

import (
	"strconv"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// forever is how long the kernel may keep names and attributes: they never change under it.
const forever = 365 * 24 * time.Hour

// fileSystem answers the kernel. Directories cannot be listed.
type fileSystem struct {
	fuse.RawFileSystem
	*FrontEnd
}

// attr describes a node, and reports whether it exists. The caller holds s.mu.
func (s *fileSystem) attr(id uint64, out *fuse.Attr) bool {
	*out = fuse.Attr{Ino: id, Nlink: 2, Blksize: BlockSize}
	if n := s.nodes[id]; n != nil {
		out.Mode, out.Uid, out.Nlink = unix.S_IFREG|0o600, n.uid, 1
		out.Size, out.Blocks = uint64(n.size), uint64(n.size+511)/512
	} else if d := s.dirs[id]; d != nil {
		out.Mode, out.Uid = unix.S_IFDIR|0o500, d.uid
	} else if id == fuse.FUSE_ROOT_ID {
		out.Mode = unix.S_IFDIR | 0o711
	}
	out.Gid = out.Uid
	return out.Mode != 0
}

func (s *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	var id uint64
	if d := s.dirs[in.NodeId]; d != nil && d.files[name] != nil {
		id = d.files[name].id
	} else if in.NodeId == fuse.FUSE_ROOT_ID {
		id, _ = strconv.ParseUint(name, 10, 64)
	}
	// The kernel does not cache this answer, so a file can be attached later.
	if id == fuse.FUSE_ROOT_ID || !s.attr(id, &out.Attr) {
		return fuse.ENOENT
	}
	if n := s.nodes[id]; n != nil {
		n.lookups++
	}
	out.NodeId = id
	out.SetEntryTimeout(forever)
	out.SetAttrTimeout(forever)
	return fuse.OK
}

// Forget says that the kernel has dropped an inode, and so its pages.
func (s *fileSystem) Forget(id, lookups uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.nodes[id]; n != nil {
		if n.lookups -= lookups; n.lookups == 0 && s.leaveIdle(n) {
			delete(s.nodes, id)
		}
	}
}

func (s *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return s.describe(in.NodeId, out)
}

func (s *fileSystem) describe(id uint64, out *fuse.AttrOut) fuse.Status {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.attr(id, &out.Attr) {
		return fuse.ENOENT
	}
	out.SetTimeout(forever)
	return fuse.OK
}

// SetAttr ignores times, and refuses any other change.
func (s *fileSystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	status := s.describe(in.NodeId, out)
	size, resized := in.GetSize()
	if status.Ok() && (resized && size != out.Size || in.Valid&(fuse.FATTR_MODE|fuse.FATTR_UID|fuse.FATTR_GID) != 0) {
		return fuse.EPERM
	}
	return status
}

// Unlink and Rmdir let the helper make the kernel forget a name. A notification would too, but
// can block the server, unkillably, behind a request that it has yet to answer.
func (s *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, _ string) fuse.Status {
	if in.NodeId != fuse.FUSE_ROOT_ID {
		return fuse.EPERM
	}
	return fuse.OK
}

func (s *fileSystem) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return s.Unlink(cancel, in, name)
}

func (s *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = fuse.StatfsOut{Bsize: BlockSize, Frsize: BlockSize, NameLen: 255}
	return fuse.OK
}
