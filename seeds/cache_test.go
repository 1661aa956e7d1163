package seeds

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/internal/check"
)

func diskUse(t *testing.T, dir string) (n int64) {
	check.OK(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			n += info.Size()
		}
		return err
	}))
	return n
}

func descriptorsIn(t *testing.T, dir string) (n int) {
	links, err := filepath.Glob("/proc/self/fd/*")
	check.OK(t, err)
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir) {
			n++
		}
	}
	return n
}

// smallDisk is a directory that is full after that many bytes.
func smallDisk(t *testing.T, size string) string {
	dir := t.TempDir()
	check.OK(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { check.OK(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func TestReader_CachedReadsDoNotAllocateOrKeepDescriptors(t *testing.T) {
	s := inDirectory(t).open(t)
	r, block := open(t, s, mustPut(t, s, whole(noise(1, 1<<20)))), make([]byte, blockSize)
	if n := testing.AllocsPerRun(100, func() { _, _ = r.ReadAt(block, 8192) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
	held := descriptorsIn(t, s.config.CacheDir)
	r.Close()
	if left := descriptorsIn(t, s.config.CacheDir); held == 0 || left > 0 {
		t.Errorf("%d descriptors while open, %d after", held, left)
	}
	_, err := r.ReadAt(block, 0)
	check.ErrorIs(t, err, fs.ErrClosed)
}

func TestCache_StaysInItsBoundUnderConcurrentReads(t *testing.T) {
	at, content := inDirectory(t), noise(1, 16<<20)
	id := mustPut(t, at.open(t), whole(content))
	const limit = 3 << 20
	s := at.open(t, func(c *Config) { c.CacheBytes = limit })
	r := open(t, s, id)
	var group sync.WaitGroup
	for seed := range uint64(4) {
		group.Go(func() {
			rng, got := rand.New(rand.NewPCG(seed, 0)), make([]byte, 20000)
			for range 100 {
				off := rng.IntN(len(content) - len(got))
				if _, err := r.ReadAt(got, int64(off)); err != nil || !bytes.Equal(got, content[off:][:len(got)]) {
					t.Errorf("read at %d: %v", off, err)
				}
				if rng.IntN(30) == 0 {
					s.cache.commit()
				}
			}
		})
	}
	group.Wait()
	if used := diskUse(t, s.config.CacheDir); used > limit || used == 0 {
		t.Errorf("the cache holds %d bytes", used)
	}
	check.ErrorIs(t, s.Prefetch(t.Context(), id), errCacheTooSmall)
}

func TestEvict_TakesTheLeastRecentlyUsedThatIsNotOpen(t *testing.T) {
	s := inDirectory(t).open(t)
	var ids []ID
	for seed := range uint64(3) {
		ids = append(ids, mustPut(t, s, whole(noise(seed, 1<<20))))
	}
	_, err := open(t, s, ids[0]).ReadAt(make([]byte, 1), 0)
	check.OK(t, err)
	if freed := s.Evict(1 << 20); freed < 1<<20 || !s.Cached(ids[0]) || s.Cached(ids[1]) || !s.Cached(ids[2]) {
		t.Errorf("freed %d bytes, of the wrong image", freed)
	}
}

func TestCache_SurvivesARestartButTrustsOnlySyncedFiles(t *testing.T) {
	at := inDirectory(t)
	s := at.open(t)
	synced := mustPut(t, s, whole(noise(1, 1<<20)))
	s.cache.commit()
	s.stop() // the power fails: nothing more is synced, and what was not has any content
	s.tasks.Wait()
	unsynced := mustPut(t, s, whole(noise(2, 1<<20)))
	for seg := range s.cache.pending {
		check.OK(t, os.WriteFile(seg.path, make([]byte, seg.Len), 0o600))
	}
	s = at.open(t, func(c *Config) { *c = s.config })
	if !s.Cached(synced) || s.Cached(unsynced) {
		t.Errorf("cached: synced %v, unsynced %v", s.Cached(synced), s.Cached(unsynced))
	}
	expect(t, s, synced, noise(1, 1<<20))
	expect(t, s, unsynced, noise(2, 1<<20))
}

func TestCache_FetchesAgainWhatWasRemovedOrCutShort(t *testing.T) {
	for _, harm := range []func(string) error{os.Remove, func(name string) error { return os.Truncate(name, 10) }} {
		s, content := inDirectory(t).open(t), noise(1, 1<<20)
		id := mustPut(t, s, whole(content))
		s.cache.commit()
		files, _ := filepath.Glob(s.config.CacheDir + "/*-*")
		for _, name := range files {
			check.OK(t, harm(name))
		}
		expect(t, s, id, content)
	}
}

func TestCache_ServesRightBytesFromAFullDisk(t *testing.T) {
	at, content, dir := inDirectory(t), noise(1, 4<<20), smallDisk(t, "1m")
	s := at.open(t, func(c *Config) { c.CacheDir = dir })
	id := mustPut(t, s, whole(content))
	expect(t, s, id, content)
	check.ErrorIs(t, s.Prefetch(t.Context(), id), syscall.ENOSPC)
	s.Close()
	expect(t, at.open(t, func(c *Config) { c.CacheDir = dir }), id, content)
}

func TestPut_FailsCleanlyOnAFullStore(t *testing.T) {
	at, content := place(smallDisk(t, "2m")), noise(1, 1<<20)
	s := at.open(t, withoutGrace)
	id := mustPut(t, s, whole(content))
	point(t, s, "head", id)
	_, _, err := s.Put(t.Context(), Image{Files: []Source{whole(noise(2, 3<<20))}})
	check.ErrorIs(t, err, syscall.ENOSPC)
	if left := diskUse(t, string(at)+"/tmp"); left > 0 {
		t.Errorf("%d bytes were left behind", left)
	}
	expect(t, at.open(t), id, content)
}

func TestGC_MakesRoomOnAFullStore(t *testing.T) {
	at := place(smallDisk(t, "3m"))
	s := at.open(t, withoutGrace)
	mustPut(t, s, whole(noise(1, 1<<20)))
	check.ErrorIs(t, os.WriteFile(string(at)+"/filler", make([]byte, 3<<20), 0o600), syscall.ENOSPC)
	if report := collect(t, s); report.FreedBytes < 1<<20 {
		t.Errorf("%+v", report)
	}
}

func TestReader_ReportsDamageAndNeverZeros(t *testing.T) {
	at, content := inDirectory(t), noise(1, 2<<20)
	writer := at.open(t)
	id := mustPut(t, writer, whole(content))
	path := filepath.Join(string(at), writer.localManifest(id).packs[0].name())
	data, err := os.ReadFile(path)
	check.OK(t, err)
	data[100] ^= 1
	check.OK(t, os.WriteFile(path, data, 0o600))
	r, block := open(t, at.open(t), id), make([]byte, blockSize)
	_, err = r.ReadAt(block, 0)
	check.ErrorIs(t, err, ErrCorrupt)
	if _, err = r.ReadAt(block, 1<<20); err != nil || !bytes.Equal(block, content[1<<20:][:blockSize]) {
		t.Errorf("a sound chunk of the same pack: %v", err)
	}
	check.OK(t, os.Remove(path))
	_, err = r.ReadAt(block, 0)
	check.ErrorIs(t, err, ErrNotFound)
}
