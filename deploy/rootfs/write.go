package rootfs

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// emit visits the items of a listing made by List or Since, in an order in which they can be
// made, and reads each layer once. content is nil except for regular files.
func (l Listing) emit(ctx context.Context, visit func(header *tar.Header, content io.Reader) error) error {
	first := map[*inode]string{}
	layers := map[layer]map[int]*tar.Header{}
	var links []*tar.Header
	for _, item := range l {
		n, header := item.node, item.header()
		if target, seen := first[n]; seen {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, target, 0
			links = append(links, header)
			continue
		}
		first[n] = header.Name
		var err error
		switch {
		case n.Type != tar.TypeReg:
			err = visit(header, nil)
		case n.ordinal == whole:
			err = emitFile(n.blob, header, visit)
		default:
			if layers[n.layer] == nil {
				layers[n.layer] = map[int]*tar.Header{}
			}
			layers[n.layer][n.ordinal] = header
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	for from, wanted := range layers {
		err := scan(ctx, from.blob, func(ordinal int, _ *tar.Header, content io.Reader) error {
			if len(wanted) == 0 {
				return errStop
			}
			if header := wanted[ordinal]; header != nil {
				delete(wanted, ordinal)
				return visit(header, content)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, header := range links {
		if err := visit(header, nil); err != nil {
			return err
		}
	}
	return nil
}

func emitFile(blob string, header *tar.Header, visit func(*tar.Header, io.Reader) error) error {
	file, err := os.Open(blob)
	if err != nil {
		return fmt.Errorf("the content of /%s was not uploaded; deploy again: %w", header.Name, err)
	}
	defer file.Close()
	return visit(header, file)
}

func (i Item) header() *tar.Header {
	n := i.node
	header := &tar.Header{
		Name: i.Path[1:], Typeflag: n.Type, Linkname: n.Link, Mode: n.Mode, Uid: n.UID, Gid: n.GID,
		ModTime: time.Unix(n.ModTime, 0), PAXRecords: map[string]string{},
	}
	if n.Type == tar.TypeReg {
		header.Size = n.Size
	}
	for name, value := range n.Xattrs {
		header.PAXRecords[xattrPrefix+name] = value
	}
	return header
}

// WriteTar writes the items as an archive to be extracted at the root.
func (l Listing) WriteTar(ctx context.Context, w io.Writer) error {
	archive := tar.NewWriter(w)
	err := l.emit(ctx, func(header *tar.Header, content io.Reader) error {
		err := archive.WriteHeader(header)
		if err == nil && content != nil {
			_, err = io.CopyN(archive, content, header.Size)
		}
		return err
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// Unpack makes a whole listing in dir, which must be new and out of other users' reach.
// Each path is made once, in a directory made here, so none leads through a link.
func (l Listing) Unpack(ctx context.Context, dir string) error {
	if err := cmp.Or(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	var dirs []*tar.Header
	err := l.emit(ctx, func(header *tar.Header, content io.Reader) error {
		name := dir + "/" + header.Name
		var err error
		switch header.Typeflag {
		case tar.TypeDir:
			dirs = append(dirs, header)
			return os.Mkdir(name, 0o700)
		case tar.TypeLink:
			return os.Link(dir+"/"+header.Linkname, name)
		case tar.TypeSymlink:
			err = os.Symlink(header.Linkname, name)
		case tar.TypeFifo:
			err = unix.Mkfifo(name, 0o600)
		default:
			err = writeFile(name, content, header.Size)
		}
		if err != nil {
			return err
		}
		return setAttributes(name, header)
	})
	for _, header := range slices.Backward(dirs) {
		if err == nil {
			err = setAttributes(dir+"/"+header.Name, header)
		}
	}
	return err
}

func writeFile(name string, content io.Reader, size int64) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, content, size)
	return cmp.Or(err, file.Close())
}

// setAttributes sets the owner first, because that clears setuid bits and capabilities.
func setAttributes(name string, header *tar.Header) error {
	err := unix.Lchown(name, header.Uid, header.Gid)
	if header.Typeflag != tar.TypeSymlink {
		err = cmp.Or(err, unix.Chmod(name, uint32(header.Mode)))
	}
	for key, value := range header.PAXRecords {
		err = cmp.Or(err, unix.Lsetxattr(name, key[len(xattrPrefix):], []byte(value), 0))
	}
	modified := unix.Timespec{Sec: header.ModTime.Unix()}
	if err := cmp.Or(err, unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return fmt.Errorf("set the owner, mode and attributes of /%s: %w", header.Name, err)
	}
	return nil
}
