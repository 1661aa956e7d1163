//go:build bench

package e2e

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/s3test"
	"torpor/internal/torportest"
	"torpor/seeds"
)

// storeBench is a bucket that takes 20 ms longer over each request.
type storeBench struct {
	*s3test.Proxy
	t        *testing.T
	location string
}

func newStoreBench(t *testing.T) storeBench {
	b := storeBench{s3test.Shared(t).Proxy(t), t, s3test.Location()}
	b.SetLatency(20 * time.Millisecond)
	b.Setenv(t)
	t.Setenv("TORPOR_SECRET_KEY", clusterKey)
	return b
}

// node has an empty data directory, and the apps of the one before it.
func (b storeBench) node() *torportest.Server {
	return torportest.New(b.t, "--store", b.location, "--node", "bench")
}

func (b storeBench) open(cache string) *seeds.Store {
	key, err := app.ParseKey(clusterKey)
	check.OK(b.t, err)
	store, err := seeds.Open(b.t.Context(), seeds.Config{Location: b.location, CacheDir: cache, Key: key})
	check.OK(b.t, err)
	return store
}

// scaled divides a size in megabytes by TORPOR_BENCH_SHRINK, for a quick look.
func scaled(t *testing.T, megabytes int) int {
	shrink, err := strconv.Atoi(cmp.Or(os.Getenv("TORPOR_BENCH_SHRINK"), "1"))
	check.OK(t, err)
	return megabytes / max(shrink, 1)
}

// addBallast puts files of a megabyte that does not compress in a template, and returns the last one's name and digest.
func addBallast(t *testing.T, dir string, megabytes int) (name, digest string) {
	source, data := rand.NewChaCha8([32]byte{}), make([]byte, 1e6)
	for i := range megabytes {
		_, err := io.ReadFull(source, data)
		check.OK(t, err)
		name = fmt.Sprint("ballast-", i)
		check.OK(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	return name, fmt.Sprintf("%x", sha256.Sum256(data))
}

func storeBenchRow(measure, target, format string, value float64) {
	fmt.Printf("| %-58s | %12s | %-12s |\n", measure, fmt.Sprintf(format, value), target)
}

func TestBenchFirstAnswerOnAnEmptyNode(t *testing.T) {
	b, image, used := newStoreBench(t), scaled(t, 1000), scaled(t, 500)
	dir := torportest.Template(t, fmt.Sprintf(`memory = "%dMiB"
command = "dd if=/dev/urandom of=/dev/shm/used bs=1000000 count=%d iflag=fullblock && exec ./app"
[health]
path = "/healthz"
timeout = "10m"
`, 2*used+128, used))
	file, digest := addBallast(t, dir, image)
	first := b.node()
	first.Start()
	generation := first.Deploy("seed", dir).Generation
	first.Run("create", "big", "--from", "seed")
	first.Stop()

	answer := func(s *torportest.Server) (time.Duration, s3test.Counts) {
		s.Start()
		defer s.Stop()
		b.Reset()
		start := time.Now()
		res := s.Expect("big", "/", "1")
		took, counts := time.Since(start), b.Counts()
		t.Log(res.Header.Get("Server-Timing"))
		check.Equal(t, "the wake", res.Wake() == app.FromBoot, false)
		check.Equal(t, "a file's digest", fmt.Sprintf("%x", sha256.Sum256([]byte(s.Get("big", "/files/app/"+file).Body))), digest)
		return took, counts
	}
	streamed, before := answer(b.node())

	whole := b.node()
	store := b.open(filepath.Join(whole.Data, "cache"))
	b.Reset()
	start := time.Now()
	check.OK(t, store.Prefetch(t.Context(), seeds.ID(generation)))
	download, all := time.Since(start), b.Counts()
	check.OK(t, store.Close())
	restore, _ := answer(whole)

	fmt.Printf("An image of %d MB, with %d MB of memory used:\n", image, used)
	storeBenchRow("first answer, streaming", "", "%.2f s", streamed.Seconds())
	storeBenchRow("first answer, download then restore", "", "%.2f s", (download + restore).Seconds())
	storeBenchRow("streaming is faster by", "5 x or more", "%.1f x", float64(download+restore)/float64(streamed))
	storeBenchRow("bytes fetched before the answer", "under 15%", "%.1f%%", 100*float64(before.Down)/float64(all.Down))
	storeBenchRow("GETs before the answer", "", "%.0f", float64(before.Gets))
}

func TestBenchSizeOfAnArchivedApp(t *testing.T) {
	s := newStoreBench(t).node()
	s.Start()
	s.Deploy("seed", "../examples/go")
	s.Run("sleep", "seed", "--to", "archived")
	s.Run("create", "small", "--from", "seed")
	stored := func() int64 { return torportest.JSON[client.Seeds](s, "seeds", "list").Usage.StoredBytes }
	before := stored()
	for i := range 100 {
		s.Expect("small", "/", fmt.Sprintf("count: %d\n", i+1))
	}
	s.Run("sleep", "small", "--to", "archived")
	own := stored() - before
	check.Equal(t, "the wake", s.Expect("small", "/", "count: 101\n").Wake(), "archived")
	storeBenchRow("the Go example, archived after 100 requests", "2 MiB", "%.2f MiB", float64(own)/float64(app.MiB))
}

func TestBenchRedeployOfOneLine(t *testing.T) {
	b, dir, size := newStoreBench(t), torportest.Template(t, ""), scaled(t, 300)
	addBallast(t, dir, size)
	s, store := b.node(), b.open(t.TempDir())
	defer store.Close()
	s.Start()
	// What a cache that has the earlier disk must fetch of the later one is what is new in it.
	newDiskBytes := func(line string) int64 {
		torportest.WriteFile(t, dir, "line", line)
		manifest, err := store.Manifest(t.Context(), seeds.ID(s.Deploy("big", dir).Generation))
		check.OK(t, err)
		s.Expect("big", "/files/app/line", line)
		var seed app.Seed
		check.OK(t, json.Unmarshal(manifest.Meta, &seed))
		b.Reset()
		check.OK(t, store.Prefetch(t.Context(), seeds.ID(seed.Disk)))
		return b.Counts().Down
	}
	newDiskBytes("one\n")
	storeBenchRow(fmt.Sprintf("new disk chunks of a one-line change to an app of %d MB", size), "10 MB", "%.2f MB", float64(newDiskBytes("two\n"))/1e6)
}
