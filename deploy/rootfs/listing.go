package rootfs

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"path"
	"slices"

	"torpor/app"
)

// Listing is what to remember of a tree, to tell later how another differs from it.
// A directory comes before what is in it.
type Listing []Item

// Item is a path, with a hash of everything about it that a program could depend on.
type Item struct {
	Path  string
	IsDir bool
	Sum   string
	node  *inode
}

// List returns the tree as it is now, or says that it is too large for its disk.
func (t *Tree) List() (Listing, error) {
	var listing Listing
	names := map[*inode][]string{}
	total := int64(0)
	var walk func(dir string, parent *inode)
	walk = func(dir string, parent *inode) {
		for _, name := range slices.Sorted(maps.Keys(parent.children)) {
			n, full := parent.children[name], dir+"/"+name
			listing = append(listing, Item{Path: full, IsDir: n.children != nil, node: n})
			if names[n] = append(names[n], full); len(names[n]) == 1 {
				total += n.Size
			}
			walk(full, n)
		}
	}
	walk("", t.root)
	if total > int64(t.disk) {
		return nil, errNoFit(t.disk)
	}
	sums := make(map[*inode]string, len(names))
	for n, all := range names {
		sums[n] = n.fingerprint(all)
	}
	for i := range listing {
		listing[i].Sum = sums[listing[i].node]
	}
	return listing, nil
}

// fingerprint covers all of an inode's names, so hard links change together. It leaves out
// the times of directories, and of a template's files, which are those of the deploy.
func (n *inode) fingerprint(names []string) string {
	modified := n.ModTime
	if n.children != nil || n.ordinal == whole {
		modified = 0
	}
	data := append(make([]byte, 0, 256), n.Sum[:]...)
	for _, number := range []int64{int64(n.Type), n.Mode, int64(n.UID), int64(n.GID), n.Size, modified, int64(len(names))} {
		data = binary.AppendVarint(data, number)
	}
	for _, name := range names {
		data = appendText(data, name)
	}
	for _, name := range slices.Sorted(maps.Keys(n.Xattrs)) {
		data = appendText(appendText(data, name), n.Xattrs[name])
	}
	sum := sha256.Sum256(appendText(data, n.Link))
	return string(sum[:])
}

func appendText(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

// Digest is equal for equal trees.
func (l Listing) Digest() string {
	sum := sha256.New()
	for _, item := range l {
		sum.Write([]byte(item.Sum))
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// Cost measures the work of writing the items, as the bytes that would take as long.
func (l Listing) Cost() app.Size {
	const perFile = 16 * app.KiB
	cost := app.Size(0)
	for _, item := range l {
		cost += perFile + app.Size(item.node.Size)
	}
	return cost
}

// Delta turns one tree into another: first remove, with all that is inside, then write.
type Delta struct {
	Remove []string
	Write  Listing
}

// Empty reports whether the two trees are equal.
func (d Delta) Empty() bool { return len(d.Remove)+len(d.Write) == 0 }

// Since returns what makes the old tree into this one.
func (l Listing) Since(old Listing) Delta {
	var delta Delta
	before := make(map[string]int, len(old))
	for i, item := range old {
		before[item.Path] = i
	}
	stays := make([]bool, len(old))
	for _, item := range l {
		i, existed := before[item.Path]
		if existed {
			stays[i] = old[i].Sum == item.Sum || old[i].IsDir && item.IsDir
		}
		if !existed || old[i].Sum != item.Sum {
			delta.Write = append(delta.Write, item)
		}
	}
	for i, item := range old {
		if parent, nested := before[path.Dir(item.Path)]; !stays[i] && (!nested || stays[parent]) {
			delta.Remove = append(delta.Remove, item.Path)
		}
	}
	return delta
}
