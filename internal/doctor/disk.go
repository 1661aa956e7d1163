package doctor

import (
	"context"
	"crypto/rand"
	"fmt"
	random "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"torpor/app"
	"torpor/overlay"
)

const (
	sampleSize = 32 << 20
	block      = 4096
	readers    = 16
	readsEach  = 250
	// A wake from a cold page cache makes hundreds of reads, so it meets the tail.
	slowTail = 20 * time.Millisecond
)

// checkDisk looks at the filesystem that holds dir, or that will.
func checkDisk(ctx context.Context, dir string) []Finding {
	for _, err := os.Stat(dir); err != nil && dir != filepath.Dir(dir); _, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	var fs unix.Statfs_t
	if err := unix.Access(dir, unix.W_OK); err != nil || unix.Statfs(dir, &fs) != nil {
		return []Finding{{"data disk", Failed, dir + " cannot be written", "run this with sudo, or name another directory with --data"}}
	}
	free := app.Size(fs.Bavail) * app.Size(fs.Bsize)
	space := Finding{Name: "data disk", Level: OK, Detail: fmt.Sprintf("%s free in %s", free, dir)}
	if free < 5*app.GiB {
		space.Level, space.Fix = Warning, "free some space, or name a larger disk with --data"
	}
	reflinks := Finding{Name: "reflinks", Level: OK, Detail: "supported"}
	if !overlay.Reflinks(dir) {
		reflinks.Level, reflinks.Detail = Note, "not supported here; XFS and Btrfs have them, and make background copies cheaper"
	}
	return []Finding{space, reflinks, checkLatency(ctx, dir)}
}

func checkLatency(ctx context.Context, dir string) Finding {
	times, err := timeReads(ctx, dir)
	if err != nil {
		return Finding{Name: "disk latency", Level: Note, Detail: "not measured: " + err.Error()}
	}
	median, tail := times[len(times)/2], times[len(times)*99/100]
	f := Finding{Name: "disk latency", Level: OK, Detail: fmt.Sprintf("p50 %.2f ms, p99 %.2f ms, with %d readers of random 4 KiB blocks",
		app.Milliseconds(median), app.Milliseconds(tail), readers)}
	if tail > slowTail {
		f.Level, f.Fix = Warning, "put --data on a local SSD, or wakes from a cold cache will be slow"
	}
	return f
}

// timeReads returns the sorted times of concurrent reads that bypass the page cache.
func timeReads(ctx context.Context, dir string) ([]time.Duration, error) {
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE|unix.O_DIRECT, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// Direct I/O needs aligned memory.
	memory, err := unix.Mmap(-1, 0, sampleSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Munmap(memory) }() // fails only for another slice
	rand.Read(memory)
	if _, err := file.Write(memory); err != nil {
		return nil, err
	}
	deadline := time.Now().Add(3 * time.Second)
	var times [readers][]time.Duration
	var group errgroup.Group
	for r := range readers {
		group.Go(func() error {
			for len(times[r]) < readsEach && (len(times[r]) == 0 || time.Now().Before(deadline)) {
				start := time.Now()
				if _, err := file.ReadAt(memory[r*block:][:block], random.Int64N(sampleSize/block)*block); err != nil {
					return err
				}
				times[r] = append(times[r], time.Since(start))
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := slices.Concat(times[:]...)
	slices.Sort(all)
	return all, nil
}
