package agent

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

// walk visits path and all below it that is on the same disk. Files that vanish meanwhile are
// passed over. visit may return fs.SkipDir.
func walk(top string, visit func(path string, stat *unix.Stat_t) error) error {
	var first unix.Stat_t
	if err := unix.Lstat(top, &first); err != nil {
		return &fs.PathError{Op: "read", Path: top, Err: err}
	}
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &stat)
		}
		if err == nil && stat.Dev == first.Dev {
			err = visit(path, &stat)
		} else if err == nil && entry.IsDir() {
			err = fs.SkipDir
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// archiver writes files to a tar archive.
type archiver struct {
	out   *tar.Writer
	links map[[2]uint64]string // the first name of each file that has several
}

// archive writes paths under dir, with names relative to it. It runs chrooted.
func archive(dir string, paths []string, output io.Writer) error {
	if err := os.Chdir(dir); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(output, wire.Chunk)
	a := archiver{out: tar.NewWriter(buffered), links: map[[2]uint64]string{}}
	for _, path := range paths {
		if err := walk(filepath.Join(".", path), a.add); err != nil {
			return err
		}
	}
	return errors.Join(a.out.Close(), buffered.Flush())
}

var entryTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

func (a *archiver) add(path string, stat *unix.Stat_t) (err error) {
	kind, ok := entryTypes[stat.Mode&unix.S_IFMT]
	if !ok {
		return nil // a socket
	}
	h := &tar.Header{
		Format: tar.FormatPAX, Typeflag: kind, Name: path, Mode: int64(stat.Mode & 0o7777),
		Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtim.Unix()),
	}
	if h.PAXRecords, err = xattrs(path); err != nil {
		return err
	}
	switch kind {
	case tar.TypeReg:
		return a.addFile(h, stat)
	case tar.TypeDir:
		h.Name += "/"
	case tar.TypeSymlink:
		if h.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	default:
		h.Devmajor, h.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	}
	return a.out.WriteHeader(h)
}

func (a *archiver) addFile(h *tar.Header, stat *unix.Stat_t) error {
	identity := [2]uint64{stat.Dev, stat.Ino}
	if first, ok := a.links[identity]; ok && first != h.Name {
		h.Typeflag, h.Linkname = tar.TypeLink, first
		return a.out.WriteHeader(h)
	}
	fd, err := unix.Open(h.Name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if stat.Nlink > 1 {
		a.links[identity] = h.Name
	}
	h.Size = stat.Size
	if err := a.out.WriteHeader(h); err != nil {
		return err
	}
	content := &io.LimitedReader{R: rawFile(fd), N: h.Size}
	if err := copyPlainly(a.out, content); err != nil {
		return err
	}
	if content.N > 0 {
		return fmt.Errorf("%s shrank while it was being read: try again", h.Name)
	}
	return nil
}

// xattrs returns a file's extended attributes as PAX records.
func xattrs(path string) (map[string]string, error) {
	if size, err := unix.Llistxattr(path, nil); errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil
	} else if err != nil || size == 0 {
		return nil, err
	}
	buf := make([]byte, 64<<10) // the kernel's limit, for the list and for a value
	n, err := unix.Llistxattr(path, buf)
	if err != nil {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.FieldsFuncSeq(string(buf[:n]), func(r rune) bool { return r == 0 }) {
		if n, err = unix.Lgetxattr(path, name, buf); err != nil {
			return nil, err
		}
		records[xattrPrefix+name] = string(buf[:n])
	}
	return records, nil
}
