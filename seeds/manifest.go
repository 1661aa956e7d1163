package seeds

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sort"
	"strings"
)

// ID is the SHA256 of a manifest, in hex. Every Put makes a new one, even for equal content.
type ID string

func idOf(manifest []byte) ID {
	sum := sha256.Sum256(manifest)
	return ID(hex.EncodeToString(sum[:]))
}

func isHex(text string, bytes int) bool {
	return len(text) == 2*bytes && strings.Trim(text, "0123456789abcdef") == ""
}

func (id ID) check() error {
	if !isHex(string(id), sha256.Size) {
		return fmt.Errorf("manifest %.80q (an ID is 64 hex digits): %w", id, ErrNotFound)
	}
	return nil
}

func (id ID) name() string { return manifestDir + string(id) }

// Manifest describes an image. It is shared: do not change it.
type Manifest struct {
	Meta []byte
	Keep []ID

	id      ID
	encoded int // its own size
	packs   []*pack
	files   []*file
}

type file struct {
	name   string
	size   int64
	pieces []piece // sorted; whatever they leave out is zero, and so is the last block past size
	hot    ranges
}

// A piece is whole blocks of a file that lie together in a chunk.
type piece struct {
	Extent
	chunk *chunk
	skip  int64 // bytes of the chunk before them
}

// from drops the pieces that end at or before off.
func (f *file) from(off int64) []piece {
	return f.pieces[sort.Search(len(f.pieces), func(i int) bool { return f.pieces[i].end() > off }):]
}

func (m *Manifest) file(name string) *file {
	if i := slices.IndexFunc(m.files, func(f *file) bool { return f.name == name }); i >= 0 {
		return m.files[i]
	}
	return nil
}

// Size returns a file's length, and whether the image has that file.
func (m *Manifest) Size(name string) (int64, bool) {
	if f := m.file(name); f != nil {
		return f.size, true
	}
	return 0, false
}

// StoredBytes is what a download of the whole image costs, shared chunks included.
func (m *Manifest) StoredBytes() int64 {
	n := int64(m.encoded)
	for c := range m.chunks {
		n += c.size
	}
	return n
}

func (m *Manifest) chunks(yield func(*chunk) bool) {
	for _, p := range m.packs {
		for i := range p.chunks {
			if !yield(&p.chunks[i]) {
				return
			}
		}
	}
}
