package state

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"torpor/internal/wait"

	"github.com/redis/go-redis/v9"
)

// Mirror keeps a copy of each record and token outside Redis, from which an empty Redis is
// rebuilt. It also tells garbage collection which generations are in use.
type Mirror interface {
	// Put stores data under key, unless what is there has a higher revision.
	Put(ctx context.Context, key string, revision uint64, data []byte, generations []string) error
	Delete(ctx context.Context, key string) error
	All(ctx context.Context) ([][]byte, error)
}

var deleteIfEqual = redis.NewScript(`
if redis.call('HGET', KEYS[1], ARGV[1]) == ARGV[2] then redis.call('HDEL', KEYS[1], ARGV[1]) end
return 0`)

// mirrorEntry copies e, and settles the note in Redis that asked for revision wanted.
func (c *Catalog) mirrorEntry(ctx context.Context, e entry, wanted uint64) error {
	data, err := e.encode()
	if err != nil {
		return err
	}
	if err := c.mirror.Put(ctx, e.Key, e.Rev, data, e.generations()); err != nil {
		return err
	}
	return unavailable(deleteIfEqual.Run(ctx, c.redis, []string{unmirroredKey}, e.Key, wanted).Err())
}

// FlushMirror returns once the mirror has every change. It lags only after a crash or while
// the store fails.
func (c *Catalog) FlushMirror(ctx context.Context) error {
	if c.mirror == nil {
		return nil
	}
	pending, err := c.redis.HGetAll(ctx, unmirroredKey).Result()
	if err != nil || len(pending) == 0 {
		return unavailable(err)
	}
	if err := c.CatchUp(ctx); err != nil {
		return err
	}
	var failure error
	for key, revision := range pending {
		wanted, _ := strconv.ParseUint(revision, 10, 64) // written by put.lua
		if e := c.entry(key); e.Rev >= wanted {
			failure = cmp.Or(c.mirrorEntry(ctx, e, wanted), failure)
		}
	}
	return failure
}

func (c *Catalog) readMirror(ctx context.Context) ([]entry, error) {
	all, err := c.mirror.All(ctx)
	if err != nil {
		return nil, err
	}
	return decodeEntries(all)
}

// maintain retries what the mirror missed, and drops old tombstones. Both can wait for the
// next round if they fail.
func (c *Catalog) maintain(ctx context.Context) {
	for wait.For(ctx, 5*time.Second) == nil {
		if c.FlushMirror(ctx) == nil {
			c.dropTombstones(ctx)
		}
	}
}

func (c *Catalog) dropTombstones(ctx context.Context) {
	for _, e := range c.selectEntries(entry.expired) {
		if c.mirror != nil && c.mirror.Delete(ctx, e.Key) != nil || c.redis.HDel(ctx, entriesKey, e.Key).Err() != nil {
			return
		}
		c.mu.Lock()
		delete(c.entries, e.Key)
		c.mu.Unlock()
	}
}
