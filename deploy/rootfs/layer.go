// Package rootfs models a root filesystem in memory, from tar layers and single files. Paths
// and links are resolved in the model and never on the host, so no layer can reach outside it.
// A model can be written out whole, or as its difference from an earlier one.
package rootfs

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"torpor/app"
)

// The limits of one root's layers together, counting files that later layers remove.
const (
	MaxUnpacked = 32 * app.GiB
	MaxEntries  = 1_000_000
	maxMetadata = 256 * app.MiB
)

const (
	xattrPrefix = "SCHILY.xattr."
	indexSuffix = ".index-1"
)

// entry is a tar header, with what is needed of the content.
type entry struct {
	Name, Link string
	Type       byte
	Mode       int64
	UID, GID   int
	Size       int64
	ModTime    int64
	Xattrs     map[string]string
	Sum        [sha256.Size]byte
	Text       []byte // of the user and group databases only
}

// usage counts layers' entries against the limits.
type usage struct{ entries, bytes, metadata int64 }

func (u *usage) add(e *entry, disk app.Size) error {
	u.entries++
	u.metadata += int64(len(e.Name) + len(e.Link) + len(e.Text))
	for name, value := range e.Xattrs {
		u.metadata += int64(len(name) + len(value))
	}
	switch {
	case e.Size > int64(MaxUnpacked)-u.bytes:
		return fmt.Errorf("it unpacks to more than the limit of %s: make it smaller, and put data in a volume", MaxUnpacked)
	case e.Size > int64(disk)-u.bytes:
		return errNoFit(disk)
	case u.entries > MaxEntries || u.metadata > int64(maxMetadata):
		return errTooManyEntries
	}
	u.bytes += e.Size
	return nil
}

var errTooManyEntries = fmt.Errorf("it has more than the limit of %d files: make it smaller", MaxEntries)

func errNoFit(disk app.Size) error {
	return fmt.Errorf("its files do not fit on a disk of %s: raise `disk` in torpor.toml", disk)
}

// readIndex lists a layer. The file must never change, as the list is kept beside it.
func readIndex(ctx context.Context, layer string, disk app.Size) ([]entry, error) {
	var entries []entry
	if data, err := os.ReadFile(layer + indexSuffix); err == nil && gob.NewDecoder(bytes.NewReader(data)).Decode(&entries) == nil {
		_ = os.Chtimes(layer+indexSuffix, time.Time{}, time.Now()) // shows that it is in use
		return entries, nil
	}
	entries = nil
	var used usage
	buffer := make([]byte, 64<<10)
	err := scan(ctx, layer, func(_ int, header *tar.Header, content io.Reader) error {
		e := newEntry(header)
		if err := used.add(&e, disk); err != nil {
			return err
		}
		if e.Type == tar.TypeReg {
			if (e.Name == passwdFile || e.Name == groupFile) && e.Size < 1<<20 {
				e.Text = make([]byte, e.Size)
				if _, err := io.ReadFull(content, e.Text); err != nil {
					return err
				}
				content = bytes.NewReader(e.Text)
			}
			sum := sha256.New()
			if _, err := io.CopyBuffer(sum, content, buffer); err != nil {
				return err
			}
			sum.Sum(e.Sum[:0])
		}
		entries = append(entries, e)
		return nil
	})
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(entries); err != nil {
		return nil, err
	}
	return entries, renameio.WriteFile(layer+indexSuffix, data.Bytes(), 0o600, renameio.WithTempDir(path.Dir(layer)))
}

func newEntry(h *tar.Header) entry {
	e := entry{Name: clean(h.Name), Type: h.Typeflag, Mode: h.Mode & 0o7777, UID: h.Uid, GID: h.Gid, ModTime: h.ModTime.Unix()}
	switch h.Typeflag {
	case tar.TypeGNUSparse, tar.TypeCont:
		e.Type = tar.TypeReg
	case tar.TypeLink, tar.TypeSymlink:
		e.Link = h.Linkname
	}
	e.Size = max(h.Size, 0) // of any type, since it must be read past
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrPrefix); ok && keepsXattr(e.Type, name) {
			if e.Xattrs == nil {
				e.Xattrs = map[string]string{}
			}
			e.Xattrs[name] = value
		}
	}
	return e
}

// keepsXattr leaves out what belongs to the machine that built the image, such as SELinux labels.
func keepsXattr(kind byte, name string) bool {
	return kind == tar.TypeReg && (name == "security.capability" || strings.HasPrefix(name, "user."))
}

// clean makes a path absolute, with no way above the root.
func clean(name string) string { return path.Clean("/" + name) }

var errStop = errors.New("stop scanning")

// scan visits a layer's entries in order, until visit returns an error or errStop.
func scan(ctx context.Context, layer string, visit func(ordinal int, header *tar.Header, content io.Reader) error) error {
	file, err := os.Open(layer)
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := decompress(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	archive := tar.NewReader(plain)
	for ordinal := 0; ctx.Err() == nil; ordinal++ {
		header, err := archive.Next()
		if err == nil {
			err = visit(ordinal, header, archive)
		} else if errors.Is(err, io.EOF) {
			err = errStop
		}
		if errors.Is(err, errStop) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func decompress(file io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(file, 256<<10)
	switch magic, _ := buffered.Peek(4); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(buffered)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}
