package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/internal/check"
	"torpor/internal/testenv"
)

func TestSyncMovesSharedMemoryIntoTheFileWithoutFlushing(t *testing.T) {
	dir, want := t.TempDir(), noise(1, 4*mib)
	f := mustCreate(t, dir, bytes.NewReader(slices.Clone(want)), 4*mib)
	d, v := runVMM(t, mount(t), f, 0)
	same(t, "mapped base", v.do("Load", Call{Len: 4 * mib}), want)
	for round := range uint64(3) {
		copy(want[mib+5:], noise(2+round, 2*mib))
		v.do("Store", Call{Off: mib + 5, Data: want[mib+5:][:2*mib]})
		check.OK(t, d.Sync(fileName))
		same(t, "after Sync", content(t, f), want)
	}
	if _, err := Open(dir, nil); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("Sync flushed the file: %v", err)
	}
}

func TestDiskWritesDiscardsAndFlushesAreDurable(t *testing.T) {
	fe := mount(t)
	for name, flags := range map[string]int{"buffered": 0, "direct": unix.O_DIRECT} {
		t.Run(name, func(t *testing.T) {
			dir, base := t.TempDir(), noise(1, 4*mib+512)
			want := slices.Clone(base)
			f := mustCreate(t, dir, bytes.NewReader(base), int64(len(base)))
			_, v := runVMM(t, fe, f, flags)
			for i, e := range []Extent{{512, 512}, {8192, 3 * mib}, {4*mib - 512, 1024}} {
				copy(want[e.Off:], noise(uint64(i+2), int(e.Len)))
				v.do("Write", Call{Off: e.Off, Data: want[e.Off:][:e.Len]})
			}
			v.do("Fallocate", Call{Flags: unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE, Off: mib, Len: mib + 512})
			v.do("Fallocate", Call{Flags: unix.FALLOC_FL_ZERO_RANGE, Off: 3 * mib, Len: 8192})
			v.do("Fallocate", Call{Len: mib})
			clear(want[mib : 2*mib+512])
			clear(want[3*mib:][:8192])
			same(t, "read back", v.do("Read", Call{Len: 5 * mib}), want)
			v.do("Fsync", Call{})
			if v.try("Truncate", Call{Len: mib}) == nil {
				t.Error("the file was truncated")
			}
			check.OK(t, f.Close())
			f = mustOpen(t, dir, bytes.NewReader(base))
			same(t, "reopened", content(t, f), want)
			if got := f.Zeros(); !slices.Equal(got, []Extent{{mib, mib}, {3 * mib, 8192}}) {
				t.Errorf("zeros: %v", got)
			}
		})
	}
}

func TestOnlyItsUserEntersADir(t *testing.T) {
	fe := mount(t)
	check.OK(t, os.Chmod(filepath.Dir(fe.path), 0o711))
	check.OK(t, os.Chmod(filepath.Dir(filepath.Dir(fe.path)), 0o711))
	f := mustCreate(t, t.TempDir(), nil, mib)
	// The second user gets the inode that the first one had.
	for _, owner := range []int{70001, 70002} {
		d, err := fe.NewDir(owner)
		check.OK(t, err)
		path := filepath.Join(d.Path(), fileName)
		v, stranger := startVMM(t), startVMM(t)
		v.do("Become", Call{Flags: owner})
		stranger.do("Become", Call{Flags: 140003 - owner})
		if v.try("Open", Call{Path: path}) == nil {
			t.Fatal("opened a file before it was attached")
		}
		check.OK(t, d.Attach(fileName, f))
		for _, path := range []string{path, filepath.Join(fe.path, nodeName(d.files[fileName].id))} {
			if err := stranger.try("Open", Call{Path: path}); err == nil || err.Error() != unix.EACCES.Error() {
				t.Errorf("a stranger opening %s: %v", path, err)
			}
		}
		v.do("Open", Call{Path: path})
		v.kill()
		d.Close()
	}
}

func TestPageCacheIsKeptExactlyWhenContentIsUnchanged(t *testing.T) {
	fe, base := mount(t), bytes.NewReader(noise(1, mib))
	reopen := func(t *testing.T, f *File, dir string) *File {
		check.OK(t, f.Close())
		return mustOpen(t, dir, base)
	}
	sleep := func(t *testing.T, f *File, dir string) *File {
		check.OK(t, f.Flush())
		return reopen(t, f, dir)
	}
	run := func(t *testing.T, f *File, seed uint64) (reads int64) {
		before := fe.Reads()
		d, v := runVMM(t, fe, f, 0)
		same(t, "mapped", v.do("Load", Call{Len: f.Size()}), content(t, f))
		v.do("Store", Call{Off: int64(seed) * BlockSize, Data: noise(seed, 100)})
		v.kill()
		d.Close()
		return fe.Reads() - before
	}
	for _, c := range []struct {
		name    string
		kept    bool
		between func(t *testing.T, f *File, dir string) *File
	}{
		{"left open", true, func(_ *testing.T, f *File, _ string) *File { return f }},
		{"flushed and reopened", true, sleep},
		{"sealed", true, func(t *testing.T, f *File, dir string) *File {
			check.OK(t, seal(t, f).Link(t.TempDir()))
			return sleep(t, sleep(t, f, dir), dir)
		}},
		{"closed without a flush", false, reopen},
		{"written while detached", false, func(t *testing.T, f *File, dir string) *File {
			f = sleep(t, f, dir)
			put(t, f, []byte("new"), 7)
			return sleep(t, f, dir)
		}},
		{"grown", false, func(t *testing.T, f *File, dir string) *File {
			check.OK(t, f.Grow(2*mib))
			return sleep(t, f, dir)
		}},
		{"forked", false, func(t *testing.T, f *File, _ string) *File {
			child := t.TempDir()
			check.OK(t, seal(t, f).Link(child))
			return mustOpen(t, child, base)
		}},
		{"replaced by an older copy", false, func(t *testing.T, f *File, dir string) *File {
			f = sleep(t, f, dir)
			older := copyOverlay(t, dir)
			run(t, f, 9)
			sleep(t, f, dir)
			return mustOpen(t, older, base)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			f := mustCreate(t, dir, base, mib)
			check.OK(t, f.Flush())
			run(t, f, 2)
			if reads := run(t, c.between(t, f, dir), 3); (reads == 0) != c.kept {
				t.Errorf("%d reads; cache kept should be %v", reads, c.kept)
			}
		})
	}
}

func TestSleepsGrowNothing(t *testing.T) {
	fe, dir, v := mount(t), t.TempDir(), startVMM(t)
	f := mustCreate(t, dir, nil, mib)
	var first int64
	for i := range 200 {
		d := attach(t, fe, f)
		v.do("Open", Call{Path: filepath.Join(d.Path(), fileName)})
		v.do("Store", Call{Data: noise(uint64(i), 8192)})
		check.OK(t, d.Sync(fileName))
		check.OK(t, f.Flush())
		v.do("Close", Call{})
		d.Close()
		check.OK(t, f.Close())
		if f = mustOpen(t, dir, nil); i == 0 {
			first = OwnBytes(dir)
		}
	}
	fe.mu.RLock()
	defer fe.mu.RUnlock()
	if got := OwnBytes(dir); got != first || len(fe.nodes) != 1 || len(fe.dirs) != 0 || fe.Reads() > 2 {
		t.Errorf("%d bytes after %d; %d nodes, %d dirs, %d reads", got, first, len(fe.nodes), len(fe.dirs), fe.Reads())
	}
}

func TestLateWritebackNeverReachesTheFile(t *testing.T) {
	fe, f := mount(t), mustCreate(t, t.TempDir(), nil, mib)
	d, v := runVMM(t, fe, f, 0)
	v.do("Load", Call{Len: mib})
	d.Close()
	_, next := runVMM(t, fe, f, 0)
	v.do("Store", Call{Data: []byte("late")})
	if v.try("Fsync", Call{}) == nil {
		t.Error("a detached file was flushed")
	}
	same(t, "the file", content(t, f), make([]byte, mib))
	same(t, "the next VMM's view", next.do("Load", Call{Len: mib}), make([]byte, mib))
}

func TestOneGuestsSlowBaseDoesNotStallAnother(t *testing.T) {
	const reads = 1000
	fe, proceed := mount(t), make(chan struct{})
	_, waiting := runVMM(t, fe, mustCreate(t, t.TempDir(), readerFunc(func(p []byte, _ int64) (int, error) {
		<-proceed
		return copy(p, noise(1, len(p))), nil
	}), 16*mib), 0)
	waiting.do("Prefetch", Call{Len: reads})
	testenv.Eventually(t, "all the reads wait for the base", func() bool { return fe.Reads() >= reads })

	f := mustCreate(t, t.TempDir(), nil, mib)
	d, v := runVMM(t, fe, f, 0)
	v.do("Store", Call{Data: noise(2, mib)})
	check.OK(t, d.Sync(fileName))
	same(t, "the other guest's file", content(t, f), noise(2, mib))
	close(proceed)
	same(t, "the slow read", waiting.do("Load", Call{Len: BlockSize}), noise(1, BlockSize))
}

func TestDirtyMemoryIsNotStrictlyThrottled(t *testing.T) {
	fe := mount(t)
	device := strings.Fields(mountLine(t, fe.path))[2]
	ratio, err := os.ReadFile(fmt.Sprintf("/sys/class/bdi/%s/max_ratio", device))
	check.OK(t, err)
	strict, _ := os.ReadFile(fmt.Sprintf("/sys/class/bdi/%s/strict_limit", device))
	if string(ratio) != "50\n" || string(strict) == "1\n" {
		t.Errorf("max_ratio %q, strict_limit %q", ratio, strict)
	}
}

func TestAttachRefusesBadNames(t *testing.T) {
	f := mustCreate(t, t.TempDir(), nil, mib)
	d := attach(t, mount(t), f)
	for _, name := range []string{"", "..", "a/b", fileName} {
		if d.Attach(name, f) == nil {
			t.Errorf("attached %q", name)
		}
	}
	if err := d.Sync("other"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Sync of an unknown name: %v", err)
	}
}
