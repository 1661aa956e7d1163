package overlay

import (
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// readOnlyHandle marks an open that cannot write. Its fsync, which is the helper's, only
// pushes pages; any other is a durable flush.
const readOnlyHandle = 1

func (s *fileSystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.nodes[in.NodeId]
	// The kernel's idea of the owner may date from an earlier attachment.
	if n == nil || n.attachment.Load() == nil || in.Uid != 0 && in.Uid != n.uid {
		return fuse.EACCES
	}
	n.opens++
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH | fuse.FOPEN_PARALLEL_DIRECT_WRITES
	if in.Flags&unix.O_ACCMODE == unix.O_RDONLY {
		out.Fh = readOnlyHandle
	}
	return fuse.OK
}

func (s *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.nodes[in.NodeId]; n != nil {
		n.opens--
		select {
		case n.released <- struct{}{}:
		default:
		}
	}
}

// Flush tells the kernel never to ask again.
func (s *fileSystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (s *fileSystem) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	s.reads.Add(1)
	n := s.node(in.NodeId)
	if n == nil {
		return nil, fuse.EIO
	}
	a := n.attachment.Load()
	if a == nil {
		return nil, fuse.EIO
	}
	off := int64(min(in.Offset, uint64(n.size)))
	buf = buf[:min(int64(in.Size), n.size-off)]
	if err := a.read(buf, off); err != nil {
		return nil, fuse.EIO
	}
	return fuse.ReadResultData(buf), fuse.OK
}

// change applies a request to an attached file.
func (s *fileSystem) change(id uint64, apply func(*attachment) error) fuse.Status {
	n := s.node(id)
	if n == nil {
		return fuse.EIO
	}
	switch err := n.change(apply); {
	case err == nil:
		return fuse.OK
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fuse.Status(unix.ENOSPC)
	default:
		return fuse.EIO
	}
}

// roomPatience is how long a guest's fsync waits for room on the host's disk.
const roomPatience = 10 * time.Minute

// changeWhenRoom waits out a full disk, or until the caller is killed. After one error, a
// guest's filesystem would stay read-only until it boots.
func (s *fileSystem) changeWhenRoom(cancel <-chan struct{}, id uint64, apply func(*attachment) error) fuse.Status {
	for start := time.Now(); ; {
		status := s.change(id, apply)
		if status != fuse.Status(unix.ENOSPC) || time.Since(start) > roomPatience {
			return status
		}
		select {
		case <-cancel:
			return status
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (s *fileSystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), s.change(in.NodeId, func(a *attachment) error {
		off := int64(in.Offset)
		// The kernel accepts buffered writes past the end without asking.
		if err := a.file.checkRange(off, int64(len(data))); err != nil {
			return err
		}
		if in.WriteFlags&fuse.WRITE_CACHE != 0 {
			return a.writeBack(data, off)
		}
		return a.write(data, off)
	})
}

func (s *fileSystem) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	if in.Fh == readOnlyHandle {
		return fuse.OK
	}
	return s.changeWhenRoom(cancel, in.NodeId, (*attachment).flush)
}

// Fallocate zeroes. Plain allocation is accepted and does nothing, as refusing it would make
// the C library write to every block.
func (s *fileSystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return s.change(in.NodeId, func(a *attachment) error {
		off, n := int64(in.Offset), int64(in.Length)
		if size := a.file.Size(); in.Mode&unix.FALLOC_FL_KEEP_SIZE != 0 {
			off = min(off, size)
			n = min(n, size-off)
		}
		if err := a.file.checkRange(off, n); err != nil || in.Mode&^unix.FALLOC_FL_KEEP_SIZE == 0 {
			return err
		}
		return a.zero(off, n)
	})
}
