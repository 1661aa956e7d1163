package seeds

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// manifestCache keeps recently used manifests decoded, which about triples their size.
type manifestCache struct {
	mu      sync.Mutex
	recent  *simplelru.LRU[ID, *Manifest]
	encoded int
}

const manifestCacheBytes = 16 << 20

func newManifestCache() *manifestCache {
	c := &manifestCache{}
	c.recent, _ = simplelru.NewLRU(math.MaxInt, func(_ ID, m *Manifest) { c.encoded -= m.encoded })
	return c
}

func (c *manifestCache) get(id ID) *Manifest {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, _ := c.recent.Get(id)
	return m
}

// peek does not count as a use.
func (c *manifestCache) peek(id ID) *Manifest {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, _ := c.recent.Peek(id)
	return m
}

func (c *manifestCache) remove(id ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Remove(id)
}

func (c *manifestCache) add(m *Manifest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Remove(m.id)
	c.recent.Add(m.id, m)
	for c.encoded += m.encoded; c.encoded > manifestCacheBytes && c.recent.Len() > 1; {
		c.recent.RemoveOldest()
	}
}

func (c *manifestCache) all() []*Manifest {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recent.Values()
}

// Manifest returns an image's description, from memory, the cache or the store.
func (s *Store) Manifest(ctx context.Context, id ID) (*Manifest, error) {
	if m := s.localManifest(id); m != nil {
		return m, nil
	}
	var m *Manifest
	var data []byte
	err := s.persist(ctx, func(ctx context.Context) (err error) {
		m, data, err = s.downloadManifest(ctx, id)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.remember(m, data)
	return m, nil
}

func (s *Store) remember(m *Manifest, data []byte) {
	s.manifests.add(m)
	_ = s.cache.add(string(m.id), 0, data) // it can be fetched again
}

func (s *Store) localManifest(id ID) *Manifest {
	m := s.manifests.get(id)
	if m != nil {
		s.cache.touch(string(id))
	} else if m = s.diskManifest(id); m != nil {
		s.manifests.add(m)
	}
	return m
}

func (s *Store) diskManifest(id ID) *Manifest {
	data := s.cache.whole(string(id))
	if data == nil {
		return nil
	}
	m, err := decodeManifest(data)
	if err != nil || m.id != id {
		s.cache.forget(string(id))
		return nil
	}
	return m
}

func (s *Store) downloadManifest(ctx context.Context, id ID) (*Manifest, []byte, error) {
	if err := id.check(); err != nil {
		return nil, nil, err
	}
	data, _, err := s.objects.get(ctx, id.name())
	if err != nil {
		return nil, nil, err
	}
	if data, err = s.vault.box(id.name()).open(data); err != nil || idOf(data) != id {
		return nil, nil, fmt.Errorf("%s: %w", id.name(), ErrCorrupt)
	}
	m, err := decodeManifest(data)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", id.name(), err)
	}
	return m, data, nil
}
