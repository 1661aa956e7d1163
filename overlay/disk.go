package overlay

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// A disk is all that the engine asks of the host. Operations that change something carry a
// label, so that a test can cut the power at, or fail, exactly one.
type disk interface {
	makeDir(label, path string) error
	openDir(path string) (directory, error)
}

type directory interface {
	list() ([]string, error)
	open(name string) (diskFile, error)
	// create makes an empty file, in place of any with that name.
	create(label, name string) (diskFile, error)
	link(label string, from diskFile, name string) error
	rename(label, from, to string) error
	remove(label, name string) error
	sync(label string) error
	// syncParent makes the directory's own name durable.
	syncParent(label string) error
	Close() error
}

type diskFile interface {
	io.ReaderAt
	io.Closer
	length() (int64, error)
	// extents lists at least the parts of [off, end) that are not holes.
	extents(off, end int64) ([]Extent, error)
	write(label string, p []byte, off int64) error
	copyFrom(label string, from diskFile, e Extent) error
	punch(label string, e Extent) error
	truncate(label string, length int64) error
	sync(label string) error
	// uncache gives back the file's clean pages.
	uncache()
}

type (
	hostDisk struct{}
	hostDir  struct{ *os.Root }
	hostFile struct{ *os.File }
)

func (hostDisk) makeDir(_, path string) error { return os.MkdirAll(path, 0o700) }

func (hostDisk) openDir(path string) (directory, error) {
	root, err := os.OpenRoot(path)
	return hostDir{root}, err
}

// with runs use on a descriptor of name, which is relative to the directory.
func (d hostDir) with(name string, use func(*os.File) error) error {
	self, err := d.Open(".")
	if err != nil {
		return err
	}
	defer self.Close()
	if name == "." {
		return use(self)
	}
	fd, err := unix.Openat(int(self.Fd()), name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), filepath.Join(d.Name(), name))
	defer f.Close()
	return use(f)
}

func (d hostDir) list() (names []string, err error) {
	err = d.with(".", func(f *os.File) error {
		names, err = f.Readdirnames(0)
		return err
	})
	return names, err
}

func (d hostDir) open(name string) (diskFile, error) {
	f, err := d.OpenFile(name, os.O_RDWR, 0)
	return hostFile{f}, err
}

func (d hostDir) create(_, name string) (diskFile, error) {
	const flags = os.O_RDWR | os.O_CREATE | os.O_EXCL
	f, err := d.OpenFile(name, flags, 0o600)
	// Truncating the old file would harm whoever shares it by a hard link.
	if errors.Is(err, fs.ErrExist) && d.Remove(name) == nil {
		f, err = d.OpenFile(name, flags, 0o600)
	}
	return hostFile{f}, err
}

func (d hostDir) link(_ string, from diskFile, name string) error {
	source := "/proc/self/fd/" + strconv.Itoa(from.(hostFile).fd())
	return d.with(".", func(f *os.File) error {
		return unix.Linkat(unix.AT_FDCWD, source, int(f.Fd()), name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (d hostDir) rename(_, from, to string) error { return d.Rename(from, to) }
func (d hostDir) remove(_, name string) error     { return d.Remove(name) }
func (d hostDir) sync(string) error               { return d.with(".", (*os.File).Sync) }
func (d hostDir) syncParent(string) error         { return d.with("..", (*os.File).Sync) }

func (f hostFile) fd() int { return int(f.Fd()) }

func (f hostFile) wrap(label string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: label, Path: f.Name(), Err: err}
}

func (f hostFile) length() (int64, error) { return f.Seek(0, io.SeekEnd) }

func (f hostFile) extents(off, end int64) ([]Extent, error) { return dataExtents(f.File, off, end) }

func (f hostFile) write(_ string, p []byte, off int64) error {
	_, err := f.WriteAt(p, off)
	return err
}

// copyFrom copies inside the kernel, which makes a reflink where it can.
func (f hostFile) copyFrom(label string, from diskFile, e Extent) error {
	for in, out, end := e.Off, e.Off, e.Off+e.Len; in < end; {
		n, err := unix.CopyFileRange(from.(hostFile).fd(), &in, f.fd(), &out, int(end-in), 0)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EXDEV):
			_, err = io.CopyN(io.NewOffsetWriter(f, out), io.NewSectionReader(from, in, end-in), end-in)
			return f.wrap(label, err)
		case err != nil:
			return f.wrap(label, err)
		case n == 0:
			return f.wrap(label, io.ErrUnexpectedEOF)
		}
	}
	return nil
}

func (f hostFile) punch(label string, e Extent) error {
	return f.wrap(label, unix.Fallocate(f.fd(), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, e.Off, e.Len))
}

func (f hostFile) truncate(_ string, length int64) error { return f.Truncate(length) }
func (f hostFile) sync(label string) error               { return f.wrap(label, unix.Fdatasync(f.fd())) }
func (f hostFile) uncache()                              { _ = unix.Fadvise(f.fd(), 0, 0, unix.FADV_DONTNEED) }
