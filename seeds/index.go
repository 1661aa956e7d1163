package seeds

import (
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
)

// maxKnownChunks covers about 24 GiB of data.
const maxKnownChunks = 1 << 17

// chunkIndex finds, by content, the chunks of the manifests that this node has lately seen.
// It is only a hint, so losing it costs space and nothing else.
type chunkIndex struct {
	chunks *lru.Cache[digest, knownChunk]

	mu      sync.Mutex
	indexed map[ID]bool // nil until the manifests on disk have been read
}

type knownChunk struct {
	chunk *chunk
	donor ID // a manifest that lists it
}

func newChunkIndex() *chunkIndex {
	chunks, _ := lru.New[digest, knownChunk](maxKnownChunks) // fails only for a size below one
	return &chunkIndex{chunks: chunks}
}

func (x *chunkIndex) addNew(m *Manifest, fresh map[digest]*chunk) {
	for sum, c := range fresh {
		x.chunks.Add(sum, knownChunk{c, m.id})
	}
}

func (x *chunkIndex) addAll(m *Manifest) {
	for c := range m.chunks {
		x.chunks.Add(c.sum, knownChunk{c, m.id})
	}
}

// indexManifests brings the index up to date, which only a large Put is worth.
func (s *Store) indexManifests() {
	x := s.known
	x.mu.Lock()
	defer x.mu.Unlock()
	var manifests []*Manifest
	if x.indexed == nil {
		budget := manifestCacheBytes / 2
		for _, key := range slices.Backward(s.cache.byAge(false)) {
			if id := ID(key); budget > 0 && id.check() == nil {
				if m := s.diskManifest(id); m != nil {
					manifests = append(manifests, m)
					budget -= m.encoded
				}
			}
		}
		slices.Reverse(manifests) // the newest is the likeliest to be alive, so it goes in last
	}
	indexed := map[ID]bool{}
	for _, m := range append(manifests, s.manifests.all()...) {
		if !x.indexed[m.id] && !indexed[m.id] {
			x.addAll(m)
		}
		indexed[m.id] = true
	}
	x.indexed = indexed
}
