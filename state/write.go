package state

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"torpor/app"
)

// The keys in Redis.
const (
	entriesKey    = "torpor:entries"    // hash: key -> entry
	claimsKey     = "torpor:claims"     // hash: claim -> key
	logKey        = "torpor:log"        // stream of the latest changes
	metaKey       = "torpor:meta"       // hash: head, the log's last ID; whole, set once nothing is left to rebuild
	unmirroredKey = "torpor:unmirrored" // hash: key -> the revision that the mirror may lack
	eventsKey     = "torpor:events:"    // list, for each app
)

var (
	//go:embed put.lua
	putSource string
	putScript = redis.NewScript(putSource)
	putKeys   = []string{entriesKey, claimsKey, logKey, metaKey, unmirroredKey}
)

// change edits a copy of an entry and stores it by compare-and-swap.
func (c *Catalog) change(ctx context.Context, key string, edit func(*entry) error) (entry, error) {
	return c.changeBy(ctx, key, edit, func(_ entry, args ...any) *redis.Cmd { return putScript.Run(ctx, c.redis, putKeys, args...) })
}

// putter runs put.lua, or a script that ends with it, to replace old.
type putter func(old entry, args ...any) *redis.Cmd

func (c *Catalog) changeBy(ctx context.Context, key string, edit func(*entry) error, run putter) (entry, error) {
	for fresh := false; ; fresh = true {
		old := c.entry(key)
		next, err := old.clone()
		if err != nil {
			return entry{}, err
		}
		next.Key, next.Rev = key, max(old.Rev+1, uint64(time.Now().UnixMicro()))
		if err := edit(&next); err != nil {
			// The refusal may rest on a copy that another node has just changed.
			if !fresh && c.CatchUp(ctx) == nil && c.entry(key).Rev != old.Rev {
				continue
			}
			return entry{}, err
		}
		stored, err := c.put(ctx, old, next, run)
		if err != nil {
			return entry{}, err
		} else if stored {
			return next, nil
		}
		if err := c.refresh(ctx, old); err != nil {
			return entry{}, err
		}
	}
}

// refresh follows a write that Redis found stale. If no later change explains that, Redis has
// lost something.
func (c *Catalog) refresh(ctx context.Context, stale entry) error {
	if err := c.CatchUp(ctx); err != nil || c.entry(stale.Key).Rev != stale.Rev {
		return err
	}
	return c.exclusively(ctx, c.resync)
}

// put replaces old by next, and says whether old was what Redis had.
func (c *Catalog) put(ctx context.Context, old, next entry, run putter) (bool, error) {
	data, err := next.encode()
	if err != nil {
		return false, err
	}
	// Memory gets a copy, because the caller may still hold next's record.
	if next, err = decodeEntry(data); err != nil {
		return false, err
	}
	mirrored := c.mirror != nil && !onlyChangedDiffers(old, next)
	reply, err := run(old, data, old.Rev, mirrored).StringSlice()
	switch {
	case err != nil:
		return false, unavailable(err)
	case reply[0] == "stale":
		return false, nil
	case reply[0] == "leased":
		return false, ErrLeased
	case reply[0] == "taken":
		return false, app.Mark(app.ErrExists, fmt.Errorf("%s is taken: choose another, or remove what has it", reply[1]))
	}

	// The write has happened, so nothing below may fail it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if c.CatchUp(ctx) != nil {
		c.apply(next)
	}
	if mirrored {
		if err := c.mirrorEntry(ctx, next, next.Rev); err != nil {
			c.log.Warn("a record is not in the store yet; will try again", "record", next.Key, "error", err)
		}
	}
	return true, nil
}

func onlyChangedDiffers(old, next entry) bool {
	old.Key, old.Rev = next.Key, next.Rev
	before, errBefore := old.withChanged(false).encode()
	after, errAfter := next.withChanged(false).encode()
	return next.Record != nil && errBefore == nil && errAfter == nil && bytes.Equal(before, after)
}
