package overlay

import (
	"crypto/rand"
	"slices"
)

// A cacheTag names the front end's inode whose page cache agrees with a File. It is zero if
// there is none. It is kept in the live layer's header between Close and Open, and need not be
// durable, because no page cache outlives a power cut.
type cacheTag [16]byte

var noCache cacheTag

// retag returns the File's tag and a new one that replaces it. As a tag is good for one Attach,
// a copy of the directory can never claim a cache that has moved on.
func (f *File) retag() (old, next cacheTag, err error) {
	_, _ = rand.Read(next[:]) // never fails
	err = f.exclusive(func(chain) error {
		old, f.tag = f.tag, next
		return nil
	})
	return old, next, err
}

// saveTag keeps the tag if the next Open will find exactly the content of layers.
func (f *File) saveTag(layers chain) {
	if slices.Equal(layers, f.committed) && layers.live().isFlushed() {
		_ = layers.live().storeTag(f.tag) // an older tag is spent, and only costs a cold cache
	}
}

func (l *layer) storeTag(tag cacheTag) error {
	if tag == l.tag {
		return nil
	}
	if err := l.file.write("write tag", tag[:], tagStart); err != nil {
		return err
	}
	l.tag = tag
	return nil
}
