package rootfs

import (
	"archive/tar"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"torpor/app"
	"torpor/deploy/source"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	maxPath        = 3072 // leaves room for the host's directory in front
	maxLinkHops    = 40
)

// Tree is a root filesystem.
type Tree struct {
	root *inode
	disk app.Size
	used usage
}

// inode is a file or directory. Hard links are one inode under several names.
type inode struct {
	entry
	children map[string]*inode // nil unless it is a directory
	// The content is entry number ordinal of the layer at blob, or all of blob if ordinal is whole.
	layer
	ordinal int
}

// layer has a position because an image may use one blob twice.
type layer struct {
	blob     string
	position int64
}

const whole = -1

// New returns an empty tree for a disk of that size.
func New(disk app.Size) *Tree { return &Tree{root: newDir(), disk: disk} }

func newDir() *inode {
	return &inode{entry: entry{Type: tar.TypeDir, Mode: 0o755}, children: map[string]*inode{}}
}

// AddLayer puts an OCI layer on top: a tar file, plain or compressed with gzip or zstd.
func (t *Tree) AddLayer(ctx context.Context, blob string) error {
	from := layer{blob, t.used.entries}
	entries, err := readIndex(ctx, blob, t.disk)
	if err != nil {
		return err
	}
	// Whiteouts hide only what is in lower layers, wherever they stand in this one.
	for i := range entries {
		if err := t.used.add(&entries[i], MaxUnpacked); err != nil {
			return err
		}
		dir, name := path.Split(entries[i].Name)
		if hidden, ok := strings.CutPrefix(name, whiteoutPrefix); ok {
			if parent := t.lookup(dir); parent != nil && name == opaqueMarker {
				clear(parent.children)
			} else if parent != nil {
				delete(parent.children, hidden)
			}
		}
	}
	for i, e := range entries {
		if !strings.Contains(e.Name, "/"+whiteoutPrefix) && !providedByGuest(e.Name) {
			if err := t.add(&inode{entry: e, layer: from, ordinal: i}); err != nil {
				return fmt.Errorf("%.200q: %w", e.Name, err)
			}
		}
	}
	return nil
}

// providedByGuest covers what is out of sight in a container too.
func providedByGuest(name string) bool {
	return strings.HasPrefix(name, "/dev/") || strings.HasPrefix(name, "/proc/") || strings.HasPrefix(name, "/sys/")
}

// AddFiles puts a template's files in app.Dir. blob gives the file that holds a digest's content.
func (t *Tree) AddFiles(files []source.File, owner Owner, blob func(digest string) string) error {
	if dir := t.lookup(app.Dir); dir == nil {
		files = slices.Concat([]source.File{{Path: "."}}, files)
	}
	now := time.Now().Unix()
	for _, f := range files {
		n := &inode{ordinal: whole, entry: entry{
			Name: path.Join(app.Dir, f.Path), Type: tar.TypeDir, Mode: 0o755, UID: owner.UID, GID: owner.GID, ModTime: now,
		}}
		switch {
		case f.Link != "":
			n.Type, n.Mode, n.Link = tar.TypeSymlink, 0o777, f.Link
		case f.SHA256 != "":
			n.Type, n.Size, n.blob = tar.TypeReg, f.Size, blob(f.SHA256)
			if _, err := hex.Decode(n.Sum[:], []byte(f.SHA256)); err != nil {
				return err
			}
			if !f.Executable {
				n.Mode = 0o644
			}
		}
		if err := t.add(n); err != nil {
			return fmt.Errorf("%q: %w", f.Path, err)
		}
	}
	return nil
}

func (t *Tree) add(n *inode) error {
	dir, name := path.Split(n.Name)
	switch n.Type {
	case tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
	case tar.TypeLink:
		targetDir, target := path.Split(clean(n.Link))
		parent, err := t.resolve(targetDir)
		if err != nil {
			return err
		}
		if n = parent.children[target]; n == nil || n.children != nil {
			return errors.New("it is a hard link to no file")
		}
	default:
		return nil // device files are the guest's to make
	}
	if name == "" {
		return nil
	}
	parent, err := t.resolve(dir)
	if err != nil {
		return err
	}
	if n.Type == tar.TypeDir {
		n.children = map[string]*inode{}
		if old := parent.children[name]; old != nil && old.children != nil {
			n.children = old.children
		}
	}
	parent.children[name] = n
	return nil
}

// lookup finds a path without following links.
func (t *Tree) lookup(name string) *inode {
	n := t.root
	for part := range strings.SplitSeq(name, "/") {
		if n != nil && part != "" {
			n = n.children[part]
		}
	}
	return n
}

// resolve finds a directory as a process confined to the tree would, and makes what is missing.
func (t *Tree) resolve(dir string) (*inode, error) {
	type step struct {
		*inode
		length int // of its path
	}
	trail, pending, hops := []step{{t.root, 0}}, strings.Split(dir, "/"), 0
	for len(pending) > 0 {
		name, here := pending[0], trail[len(trail)-1]
		pending = pending[1:]
		if name == ".." {
			trail = trail[:max(len(trail)-1, 1)]
		}
		if name == "" || name == "." || name == ".." {
			continue
		}
		next := here.children[name]
		if next == nil {
			next = newDir()
			here.children[name] = next
			t.used.entries++
		}
		switch {
		case t.used.entries > MaxEntries:
			return nil, errTooManyEntries
		case here.length+len(name) > maxPath || len(next.Link) > maxPath || hops > maxLinkHops:
			return nil, errors.New("its path is too long, or leads through a loop of links")
		case next.Type == tar.TypeDir:
			trail = append(trail, step{next, here.length + 1 + len(name)})
		case next.Type == tar.TypeSymlink:
			hops++
			pending = append(strings.Split(next.Link, "/"), pending...)
			if path.IsAbs(next.Link) {
				trail = trail[:1]
			}
		default:
			return nil, fmt.Errorf("%q on its path is no directory", name)
		}
	}
	return trail[len(trail)-1].inode, nil
}
