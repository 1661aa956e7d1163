package deploy

import (
	"bytes"
	"context"
	"encoding/gob"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"torpor/deploy/rootfs"
	"torpor/deploy/source"
	"torpor/seeds"
)

// The refs under buildRefs are caches, and hold only disks on which no app has run. A preview's
// is apart from that of any main app, whatever their names.
const (
	buildRefs   = "builds/"
	mainRefs    = buildRefs + "apps/"
	previewRefs = buildRefs + "previews/"
	baseRefs    = buildRefs + "bases/"
)

// builtSlot holds the app's root after all steps. The slots named for the roots hold them with
// their files and installs only, which is what the next deploy can start from.
const builtSlot = "built"

type cache struct {
	Used  time.Time       `json:"used"`
	Slots map[string]disk `json:"slots"`
}

// disk is a root filesystem in the store.
type disk struct {
	Manifest seeds.ID `json:"manifest"`
	File     string   `json:"file"`
	// Listing is the digest of the tree that was put on it; Key covers all else that went into it.
	Listing string `json:"listing"`
	Key     string `json:"key"`
}

// readCache treats a cache that cannot be read as empty: that costs only time.
func (d *Deployer) readCache(ctx context.Context, name string) map[string]disk {
	c, _, err := readRef[cache](ctx, d.Store, name)
	if err != nil {
		d.Log.Warn("a build cache cannot be read", "ref", name, "error", err)
	}
	return c.Slots
}

func (d *Deployer) writeCache(ctx context.Context, name string, slots map[string]disk) {
	err := updateRef(ctx, d.Store, name, func(c *cache) (needs []seeds.ID) {
		if maps.Equal(c.Slots, slots) && time.Since(c.Used) < day {
			return nil
		}
		*c = cache{time.Now(), slots}
		for _, slot := range slots {
			needs = append(needs, slot.Manifest)
		}
		return needs
	})
	if err != nil && ctx.Err() == nil {
		d.Log.Warn("a build cache cannot be written", "ref", name, "error", err)
	}
}

// saveListing keeps a listing on this node; on another, the next deploy starts afresh.
func (d *Deployer) saveListing(digest string, listing rootfs.Listing) error {
	name := filepath.Join(d.listingDir(), digest)
	if markUsed(name) == nil {
		return nil
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(listing); err != nil {
		return err
	}
	return renameio.WriteFile(name, data.Bytes(), 0o600, renameio.WithTempDir(d.tempDir()))
}

func (d *Deployer) loadListing(digest string) (listing rootfs.Listing, ok bool) {
	if !source.IsDigest(digest) {
		return nil, false
	}
	data, err := os.ReadFile(filepath.Join(d.listingDir(), digest))
	ok = err == nil && gob.NewDecoder(bytes.NewReader(data)).Decode(&listing) == nil && listing.Digest() == digest
	return listing, ok
}
