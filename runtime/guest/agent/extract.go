package agent

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const xattrPrefix = "SCHILY.xattr."

// extract unpacks an archive under dir. It runs chrooted, so no link leads out of the root.
func extract(dir string, input io.Reader) error {
	archive := tar.NewReader(input)
	inside := func(name string) string { return filepath.Join("/", dir, filepath.Clean("/"+name)) }
	dirTimes := map[string]*tar.Header{}
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		if h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		path := inside(h.Name)
		if h.Typeflag == tar.TypeLink {
			h.Linkname = inside(h.Linkname)
		}
		// A mounted file, such as /etc/hosts, stays as it is.
		if err := place(path, h, archive); err != nil && !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("unpack %s: %w", path, err)
		}
		if h.Typeflag == tar.TypeDir {
			dirTimes[path] = h
		}
	}
	// Last, because making a file changes its directory's time.
	for path, h := range dirTimes {
		_ = setTime(path, h) // a later entry may have replaced it
	}
	return os.MkdirAll(inside(""), 0o755)
}

// place makes one entry. It looks at what is there only when that fails, as it rarely does.
func place(path string, h *tar.Header, content io.Reader) error {
	err := create(path, h, content)
	switch {
	case errors.Is(err, unix.ENOENT):
		if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
			err = create(path, h, content)
		}
	case errors.Is(err, unix.EEXIST):
		if h.Typeflag == tar.TypeDir {
			if info, _ := os.Stat(path); info != nil && info.IsDir() {
				// It may be a link to one, such as /bin. That is kept, and so is all that is in it.
				return describe(path+"/.", h)
			}
		}
		if err = os.RemoveAll(path); err == nil {
			err = create(path, h, content)
		}
	}
	if err != nil || h.Typeflag == tar.TypeLink {
		return err
	}
	return describe(path, h)
}

var nodeKinds = map[byte]uint32{tar.TypeFifo: unix.S_IFIFO, tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK}

func create(path string, h *tar.Header, content io.Reader) error {
	mode := uint32(h.Mode & 0o777)
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return copyPlainly(rawFile(fd), content)
	case tar.TypeDir:
		return unix.Mkdir(path, mode)
	case tar.TypeSymlink:
		return unix.Symlink(h.Linkname, path)
	case tar.TypeLink:
		return unix.Link(h.Linkname, path)
	case tar.TypeFifo, tar.TypeChar, tar.TypeBlock:
		return unix.Mknod(path, nodeKinds[h.Typeflag]|mode, int(unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor))))
	}
	return fmt.Errorf("entries of type %q are not supported", h.Typeflag)
}

// describe sets the owner first, because that clears setuid bits and capabilities.
func describe(path string, h *tar.Header) error {
	if err := unix.Lchown(path, h.Uid, h.Gid); err != nil {
		return err
	}
	if h.Typeflag == tar.TypeDir || (h.Mode&0o7000 != 0 && h.Typeflag != tar.TypeSymlink) {
		if err := unix.Chmod(path, uint32(h.Mode&0o7777)); err != nil {
			return err
		}
	}
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrPrefix); ok {
			// Archives from other systems have attributes that Linux has no place for.
			if err := unix.Lsetxattr(path, name, []byte(value), 0); err != nil && !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EPERM) {
				return fmt.Errorf("set %s: %w", name, err)
			}
		}
	}
	return setTime(path, h)
}

func setTime(path string, h *tar.Header) error {
	t := unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}

func remove(paths []string) error {
	for _, path := range paths {
		if path = filepath.Join("/", path); path == "/" {
			return errors.New("the root itself cannot be removed")
		}
		// A mount point is emptied, and cannot itself go.
		if err := os.RemoveAll(path); err != nil && !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENOTDIR) {
			return err
		}
	}
	return nil
}
