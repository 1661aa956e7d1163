package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"torpor/internal/wait"

	"github.com/redis/go-redis/v9"
)

const logStart = "0-0"

// follow keeps memory current until ctx ends.
func (c *Catalog) follow(ctx context.Context) {
	failing := false
	for ctx.Err() == nil {
		err := c.awaitChange(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			c.log.Warn("serving apps from memory", "error", err)
		case err == nil && failing:
			c.log.Info("Redis is back")
		}
		if failing = err != nil; failing {
			_ = wait.For(ctx, 200*time.Millisecond) // the loop sees that ctx has ended
		}
	}
}

// awaitChange catches up, then waits a second at most: an emptied Redis announces nothing.
func (c *Catalog) awaitChange(ctx context.Context) error {
	var position string
	err := c.exclusively(ctx, func(ctx context.Context) error {
		err := c.readLog(ctx)
		position = c.position
		return err
	})
	if err != nil {
		return err
	}
	err = c.redis.XRead(ctx, &redis.XReadArgs{Streams: []string{logKey, position}, Count: 1, Block: time.Second}).Err()
	if errors.Is(err, redis.Nil) {
		return nil
	}
	return unavailable(err)
}

// CatchUp returns once memory has every change that was made before the call, on any node.
func (c *Catalog) CatchUp(ctx context.Context) error { return c.exclusively(ctx, c.readLog) }

func (c *Catalog) exclusively(ctx context.Context, fn func(context.Context) error) error {
	select {
	case c.following <- struct{}{}:
		defer func() { <-c.following }()
		return fn(ctx)
	case <-time.After(2 * patience):
		return unavailable(errors.New("timed out"))
	case <-ctx.Done():
		return ctx.Err()
	}
}

// readLog applies the changes since c.position. If they do not form a chain from there to the
// head, then the log was trimmed or Redis lost writes, and everything is compared.
func (c *Catalog) readLog(ctx context.Context) error {
	tx := c.redis.TxPipeline()
	meta := tx.HGetAll(ctx, metaKey)
	changes := tx.XRange(ctx, logKey, "("+c.position, "+")
	if _, err := tx.Exec(ctx); err != nil {
		return unavailable(err)
	}
	for _, change := range changes.Val() {
		if change.Values["previous"] != c.position {
			break
		}
		data, _ := change.Values["entry"].(string)
		e, err := decodeEntry([]byte(data))
		if err != nil {
			return err
		}
		c.apply(e)
		c.position = change.ID
	}
	if head, whole := readMeta(meta); !whole || head != c.position {
		return c.resync(ctx)
	}
	return nil
}

func readMeta(meta *redis.MapStringStringCmd) (head string, whole bool) {
	return cmp.Or(meta.Val()["head"], logStart), meta.Val()["whole"] != ""
}

// resync takes what Redis has that is newer than memory, and gives back to Redis what it lacks.
func (c *Catalog) resync(ctx context.Context) error {
	tx := c.redis.TxPipeline()
	meta, all := tx.HGetAll(ctx, metaKey), tx.HVals(ctx, entriesKey)
	if _, err := tx.Exec(ctx); err != nil {
		return unavailable(err)
	}
	head, whole := readMeta(meta)
	found, err := decodeEntries(all.Val())
	if err != nil {
		return err
	}
	inRedis := make(map[string]uint64, len(found))
	for _, e := range found {
		inRedis[e.Key] = e.Rev
	}
	inMirror := map[string]uint64{}
	if !whole && c.mirror != nil {
		copies, err := c.readMirror(ctx)
		if err != nil {
			return fmt.Errorf("the records are not in Redis, and cannot be read from the store: %w", err)
		}
		for _, e := range copies {
			inMirror[e.Key] = e.Rev
			found = append(found, e.withChanged(true))
		}
	}
	slices.SortFunc(found, byRev)
	for _, e := range found {
		c.apply(e)
	}
	lost := c.selectEntries(func(e entry) bool { return e.Rev > inRedis[e.Key] && !e.expired() })
	if err := c.restore(ctx, lost, inMirror); err != nil {
		return err
	}
	if !whole {
		if err := c.redis.HSet(ctx, metaKey, "whole", entryFormat).Err(); err != nil {
			return unavailable(err)
		}
	}
	c.position = head
	return nil
}

func decodeEntries[T string | []byte](all []T) ([]entry, error) {
	entries := make([]entry, len(all))
	for i, data := range all {
		var err error
		if entries[i], err = decodeEntry([]byte(data)); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// restore writes entries that Redis has lost. Changed is set on each, because the write that
// set it may be among what was lost.
func (c *Catalog) restore(ctx context.Context, lost []entry, inMirror map[string]uint64) error {
	if len(lost) == 0 {
		return nil
	}
	c.log.Warn("Redis has lost records; putting them back", "records", len(lost))
	for batch := range slices.Chunk(lost, 500) {
		pipe := c.redis.Pipeline()
		pipe.ScriptLoad(ctx, putSource)
		for i, e := range batch {
			mirrored := c.mirror != nil && inMirror[e.Key] < e.Rev
			batch[i] = e.withChanged(true)
			batch[i].Rev++
			data, err := batch[i].encode()
			if err != nil {
				return err
			}
			putScript.EvalSha(ctx, pipe, putKeys, data, "restore", mirrored)
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return unavailable(err)
		}
		for _, e := range batch {
			c.apply(e)
		}
	}
	return nil
}
