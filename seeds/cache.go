package seeds

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// commitInterval keeps the cache's fsyncs out of the Put or the wake that filled it.
const commitInterval = 10 * time.Second

// cache holds verified plain bytes of packs and manifests, as files named KEY-OFFSET-LENGTH.
// A file is written whole and never changed. It is used at once from tmp, which a start empties,
// and gets its name only after an fsync: so whatever has a name after a power cut is right.
type cache struct {
	dir   string
	limit int64
	size  atomic.Int64 // of all files, and of those being written
	open  atomic.Int64 // descriptors

	mu      sync.Mutex // guards what follows, and each entry's users and used; taken before an entry's
	entries map[string]*entry
	pending map[*segment]*entry
}

func openCache(dir string, limit int64) (*cache, error) {
	c := &cache{dir: dir, limit: limit, entries: map[string]*entry{}, pending: map[*segment]*entry{}}
	if err := errors.Join(os.RemoveAll(c.tempDir()), os.MkdirAll(c.tempDir(), 0o700)); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		key, extent, ok := parseSegmentName(f.Name())
		if !ok {
			continue
		}
		path := filepath.Join(dir, f.Name())
		info, err := f.Info()
		if err != nil || info.Size() != extent.Len {
			os.Remove(path)
			continue
		}
		e := c.entry(key)
		e.segments = append(e.segments, &segment{Extent: extent, path: path})
		e.used = max(e.used, info.ModTime().UnixNano())
		c.size.Add(roundUp(extent.Len))
	}
	c.evict(c.size.Load()-limit, false)
	return c, nil
}

func (c *cache) tempDir() string { return filepath.Join(c.dir, "tmp") }

func parseSegmentName(name string) (key string, e Extent, ok bool) {
	parts := strings.Split(name, "-")
	if len(parts) != 3 || !isHex(parts[0], len(packID{})) && ID(parts[0]).check() != nil {
		return "", e, false
	}
	off, err1 := strconv.ParseInt(parts[1], 10, 64)
	n, err2 := strconv.ParseInt(parts[2], 10, 64)
	return parts[0], Extent{off, n}, err1 == nil && err2 == nil
}

func (c *cache) entry(key string) *entry {
	e := c.entries[key]
	if e == nil {
		e = &entry{cache: c, key: key}
		c.entries[key] = e
	}
	return e
}

// acquire returns a key's entry, which may be empty. Its files stay open until the last release.
func (c *cache) acquire(key string) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entry(key)
	e.users++
	return e
}

func (c *cache) release(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.used = time.Now().UnixNano()
	if e.users--; e.users == 0 && e.closeFiles() == 0 {
		delete(c.entries, e.key)
	}
}

func (c *cache) touch(key string) { c.release(c.acquire(key)) }

func (c *cache) has(key string, extent Extent) bool {
	c.mu.Lock()
	e := c.entries[key]
	c.mu.Unlock()
	return e != nil && e.has(extent)
}

// whole returns a manifest, or nil.
func (c *cache) whole(key string) []byte {
	e := c.acquire(key)
	defer c.release(e)
	data := make([]byte, e.length())
	if len(data) == 0 || !e.read(data, 0) {
		return nil
	}
	return data
}

func (c *cache) forget(key string) (freed int64) {
	e := c.acquire(key)
	defer c.release(e)
	return e.clear()
}

// add keeps bytes that the caller has verified.
func (c *cache) add(key string, off int64, data []byte) error {
	extent := Extent{off, int64(len(data))}
	if c.has(key, extent) {
		return nil
	}
	cost := roundUp(extent.Len)
	if cost > c.limit {
		return errCacheTooSmall
	}
	if over := c.size.Add(cost) - c.limit; over > 0 {
		// Some more than is needed, so that not every add sorts the entries.
		if freed := c.evict(over+c.limit/32, false); freed < over {
			c.evict(over-freed, true)
		}
	}
	path, err := writeTemp(c.tempDir(), data)
	if errors.Is(err, syscall.ENOSPC) && c.evict(4*cost, false) > 0 {
		path, err = writeTemp(c.tempDir(), data)
	}
	if err != nil {
		c.size.Add(-cost)
		return fmt.Errorf("write to the store's cache: %w", err)
	}
	seg := &segment{Extent: extent, path: path}
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entry(key)
	e.used = time.Now().UnixNano()
	e.insert(seg)
	c.pending[seg] = e
	return nil
}

// commit gives new files their names. One that cannot be synced may not hold what was written.
func (c *cache) commit() {
	c.mu.Lock()
	pending := c.pending
	c.pending = map[*segment]*entry{}
	c.mu.Unlock()
	for seg, e := range pending {
		if err := syncPath(seg.path); err != nil {
			e.discard(seg)
		} else {
			e.rename(seg, filepath.Join(c.dir, fmt.Sprintf("%s-%d-%d", e.key, seg.Off, seg.Len)))
		}
	}
}

// byAge lists the keys of the entries in use, or of the others, the least recently used first.
func (c *cache) byAge(inUse bool) (keys []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var entries []*entry
	for _, e := range c.entries {
		if inUse == (e.users > 0) {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.used, b.used) })
	for _, e := range entries {
		keys = append(keys, e.key)
	}
	return keys
}

// evict may take entries that are in use, as their Readers fetch them again.
func (c *cache) evict(bytes int64, inUse bool) (freed int64) {
	for _, key := range c.byAge(inUse) {
		if freed >= bytes {
			break
		}
		freed += c.forget(key)
	}
	return freed
}
