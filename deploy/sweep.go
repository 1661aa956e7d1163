package deploy

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"torpor/app"
)

const day = 24 * time.Hour

// How long caches are kept unused, and how large they may be.
const (
	keepBuilds   = 30 * day
	keepPreviews = 7 * day
	keepBases    = 90 * day
	maxBlobs     = 20 * app.GiB
	maxListings  = 1 * app.GiB
	maxBases     = 20 * app.GiB
	// inUse spares what a deploy under way may have marked: markUsed lags by up to an hour.
	inUse = 3 * time.Hour
)

func (d *Deployer) sweepHourly(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Hour):
		}
		now := time.Now()
		err := errors.Join(
			sweepFiles(d.dir, now, keepBuilds, maxBlobs),
			sweepFiles(d.listingDir(), now, keepBuilds, maxListings),
			sweepFiles(basesDir(), now, keepBases, maxBases),
			d.sweepRefs(ctx, now),
		)
		if err != nil && ctx.Err() == nil {
			d.Log.Warn("old build caches could not all be removed", "error", err)
		}
	}
}

// sweepFiles removes the files not used within keep, and then the least recently used until
// the rest fit in limit.
func sweepFiles(dir string, now time.Time, keep time.Duration, limit app.Size) error {
	type file struct {
		name string
		fs.FileInfo
	}
	var files []file
	err := filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil && name != dir {
			files = append(files, file{name, info})
		} else if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	slices.SortFunc(files, func(a, b file) int { return b.ModTime().Compare(a.ModTime()) })
	total := app.Size(0)
	for _, f := range files {
		total += max(app.Size(f.Size()), 4*app.KiB)
		if unused := now.Sub(f.ModTime()); unused > keep || unused > inUse && total > limit && !f.IsDir() {
			if removed := os.Remove(f.name); !f.IsDir() && !errors.Is(removed, fs.ErrNotExist) {
				err = errors.Join(err, removed) // a directory goes only once it is empty
			}
		}
	}
	return err
}

func (d *Deployer) sweepRefs(ctx context.Context, now time.Time) error {
	refs, err := d.Store.Refs(ctx, buildRefs)
	for _, ref := range refs {
		keep := keepBuilds
		if strings.HasPrefix(ref, previewRefs) {
			keep = keepPreviews
		}
		c, _, failed := readRef[cache](ctx, d.Store, ref)
		if failed == nil && now.Sub(c.Used) > keep {
			failed = d.Store.DeleteRef(ctx, ref)
		}
		err = errors.Join(err, failed)
	}
	return err
}
