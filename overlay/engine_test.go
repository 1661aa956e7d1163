package overlay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"torpor/internal/check"
)

// counted returns a flushed file on a simulated disk, and the labels of its operations since.
func counted(t *testing.T, size int64) (*File, *simDisk, *[]string) {
	d, labels := newSimDisk(), new([]string)
	d.before = func(label string) error { *labels = append(*labels, label); return nil }
	f, err := create(d, "dir", nil, size)
	check.OK(t, err)
	if slices.ContainsFunc(*labels, func(l string) bool { return strings.HasPrefix(l, "sync") }) {
		t.Fatalf("Create synced: %q", *labels)
	}
	check.OK(t, f.Flush())
	*labels = nil
	return f, d, labels
}

func TestFlushAndSealDoTheLeastIO(t *testing.T) {
	f, _, labels := counted(t, 100<<30)
	want := func(what string, ops ...string) {
		t.Helper()
		if !slices.Equal(*labels, ops) {
			t.Errorf("%s: %q, want %q", what, *labels, ops)
		}
		*labels = nil
	}
	check.OK(t, f.Zero(0, 1<<30))
	check.OK(t, f.Flush())
	want("zeroing zeros")
	put(t, f, noise(1, 8192), 0)
	check.OK(t, f.Flush())
	want("new blocks", "write data", "sync data", "write map", "sync map")
	put(t, f, noise(2, 8192), 0)
	check.OK(t, f.Flush())
	want("overwriting", "write data", "sync data")
	check.OK(t, f.PrepareSeal())
	*labels = nil
	first := seal(t, f)
	want("a prepared seal")
	if again := seal(t, f); f.Seq() != 1 || first.NewBytes() != 8192 || again.NewBytes() != 0 {
		t.Errorf("seq %d, new bytes %d then %d", f.Seq(), first.NewBytes(), again.NewBytes())
	}
}

func TestTrimmingPastTheBaseRecordsNothing(t *testing.T) {
	f := mustCreate(t, t.TempDir(), strings.NewReader("base"), 100<<30)
	check.OK(t, f.Zero(0, f.Size()))
	if got := f.Changed(0); !slices.Equal(got, []Extent{{0, BlockSize}}) {
		t.Errorf("changed %v", got)
	}
}

func TestFailedSyncIsNeverForgotten(t *testing.T) {
	f, d, _ := counted(t, mib)
	put(t, f, []byte("x"), 0)
	working := d.before
	d.before = func(string) error { return syscall.EIO }
	first := f.Flush()
	d.before = working
	for _, err := range []error{first, f.Flush(), seal(t, f).Link("other")} {
		if !errors.Is(err, syscall.EIO) {
			t.Errorf("got %v", err)
		}
	}
}

func TestLinkedOverlaysAreIndependent(t *testing.T) {
	for name, child := range map[string]string{"shared": t.TempDir(), "copied": smallDisk(t, 8*mib)} {
		parent, want := t.TempDir(), noise(1, 2*mib)
		f := mustCreate(t, parent, nil, 100<<30)
		put(t, f, want, 99<<30)
		z := seal(t, f)
		put(t, f, []byte("later"), 99<<30)
		check.OK(t, z.Link(child))
		if own := OwnBytes(child); (own > mib) != (name == "copied") {
			t.Errorf("%s: the child owns %d bytes", name, own)
		}
		if err := z.Link(child); !errors.Is(err, fs.ErrExist) {
			t.Errorf("linking over an overlay: %v", err)
		}
		check.OK(t, f.Close())
		check.OK(t, os.RemoveAll(parent))
		f, got := mustOpen(t, child, nil), make([]byte, len(want))
		_, err := f.ReadAt(got, 99<<30)
		check.OK(t, err)
		same(t, name, got, want)
		if all := f.Changed(0); !slices.Equal(all, []Extent{{99 << 30, 2 * mib}}) || f.Changed(f.Seq()) != nil {
			t.Errorf("%s: changed %v, and since the seal %v", name, all, f.Changed(f.Seq()))
		}
	}
}

func TestOpenOverlayMayBeRenamed(t *testing.T) {
	from, to := filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b")
	f := mustCreate(t, from, nil, 5)
	check.OK(t, os.Rename(from, to))
	put(t, f, []byte("hello"), 0)
	check.OK(t, seal(t, f).Link(from))
	same(t, "renamed", content(t, mustOpen(t, to, nil)), []byte("hello"))
}

func TestFlattenKeepsChainsShortWithoutRecopyingABigLayer(t *testing.T) {
	dir := smallDisk(t, 64*mib)
	f := mustCreate(t, dir, nil, 32*mib)
	put(t, f, noise(1, 16*mib), 0)
	big := f.layers.live()
	checkpoint := func(i int) {
		put(t, f, noise(uint64(i), BlockSize), int64(16*mib+i*BlockSize))
		seal(t, f).Release()
		check.OK(t, f.Flatten(t.Context()))
	}
	for i := range 200 {
		if checkpoint(i); len(f.layers) > shortChain+2 || f.layers[0] != big {
			t.Fatalf("after %d seals: %d layers, big one kept: %v", i, len(f.layers), f.layers[0] == big)
		}
	}
	check.OK(t, f.Zero(0, 16*mib))
	for i := range shortChain {
		checkpoint(i)
	}
	if own := OwnBytes(dir); own > 2*mib {
		t.Errorf("%d bytes are kept after the big layer was zeroed", own)
	}
}

func TestCancelledFlattenLeavesNothing(t *testing.T) {
	f, d, _ := counted(t, mib)
	for i := range shortChain + 1 {
		put(t, f, []byte("x"), int64(i))
		seal(t, f)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := f.Flatten(ctx); !errors.Is(err, context.Canceled) || len(d.dirs["dir"].now) != len(f.layers)+1 {
		t.Errorf("%v; %d files for %d layers", err, len(d.dirs["dir"].now), len(f.layers))
	}
}

type readerFunc func([]byte, int64) (int, error)

func (r readerFunc) ReadAt(p []byte, off int64) (int, error) { return r(p, off) }

func TestSlowBaseBlocksNothingElse(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	f := mustCreate(t, t.TempDir(), readerFunc(func(p []byte, _ int64) (int, error) {
		entered <- struct{}{}
		<-proceed
		return copy(p, noise(1, len(p))), nil
	}), BlockSize)
	var patch errgroup.Group
	patch.Go(func() error { _, err := f.WriteAt([]byte("patch"), 0); return err })
	<-entered
	want := noise(2, BlockSize)
	put(t, f, want, 0)
	check.OK(t, seal(t, f).Link(t.TempDir()))
	same(t, "meanwhile", content(t, f), want)
	close(proceed)
	check.OK(t, patch.Wait())
	copy(want, "patch")
	same(t, "afterwards", content(t, f), want)
}

func TestFailingBaseIsNeverZeros(t *testing.T) {
	cause := fmt.Errorf("download: %w", io.EOF)
	f := mustCreate(t, t.TempDir(), readerFunc(func([]byte, int64) (int, error) { return 0, cause }), mib)
	_, read := f.ReadAt(make([]byte, 10), 0)
	_, write := f.WriteAt([]byte("x"), 0)
	if !errors.Is(read, cause) || !errors.Is(write, cause) {
		t.Errorf("read: %v; partial write: %v", read, write)
	}
}

func TestMisuseIsRefused(t *testing.T) {
	dir := t.TempDir()
	f := mustCreate(t, dir, nil, 10)
	check.OK(t, f.Flush())
	_, again := Create(dir, nil, 10)
	_, huge := Create(t.TempDir(), nil, MaxSize+1)
	_, past := f.WriteAt([]byte("xx"), 9)
	_, negative := f.ReadAt(nil, -1)
	for i, err := range []error{again, huge, past, negative, f.Zero(1, 1<<63-1), f.Zero(1, -1), f.Grow(9)} {
		if err == nil {
			t.Errorf("case %d was accepted", i)
		}
	}
	if n, err := f.ReadAt(make([]byte, 5), 8); n != 2 || !errors.Is(err, io.EOF) {
		t.Errorf("reading past the end: %d, %v", n, err)
	}
	check.OK(t, f.Close())
	if _, err := f.WriteAt([]byte("x"), 0); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("writing after Close: %v", err)
	}
}

func TestWritersBesideSealsLinksAndFlattens(t *testing.T) {
	const writers, region = 4, 3*BlockSize + 100 // neighbours share a block
	dir := smallDisk(t, 64*mib)
	f, want := mustCreate(t, filepath.Join(dir, "live"), nil, writers*region), make([]byte, writers*region)
	done, stop := context.WithCancel(t.Context())
	var group errgroup.Group
	for w := range writers {
		group.Go(func() error {
			mine, got := want[w*region:][:region], make([]byte, region)
			for i := uint64(0); done.Err() == nil; i++ {
				copy(mine, noise(i*writers+uint64(w), region))
				_, wrote := f.WriteAt(mine, int64(w*region))
				_, read := f.ReadAt(got, int64(w*region))
				if err := errors.Join(wrote, read, f.Flush()); err != nil || !bytes.Equal(got, mine) {
					return errors.Join(err, errors.New("a writer did not read what it wrote"))
				}
			}
			return nil
		})
	}
	for i := 0; f.Seq() < 30 && i < 1e6; i++ {
		if z := seal(t, f); z.NewBytes() > 0 {
			group.Go(func() error { return f.Flatten(t.Context()) })
			check.OK(t, z.Link(filepath.Join(dir, fmt.Sprint(i))))
		}
	}
	stop()
	check.OK(t, group.Wait())
	check.OK(t, f.Close())
	same(t, "reopened", content(t, mustOpen(t, filepath.Join(dir, "live"), nil)), want)
}

func TestDataExtentsSkipHoles(t *testing.T) {
	dir := smallDisk(t, mib)
	f, err := os.Create(filepath.Join(dir, "sparse"))
	check.OK(t, err)
	defer f.Close()
	for _, off := range []int64{8 * mib, 16 * mib} {
		_, err = f.WriteAt(noise(1, BlockSize), off)
		check.OK(t, err)
	}
	got, err := DataExtents(f)
	if err != nil || !slices.Equal(got, []Extent{{8 * mib, BlockSize}, {16 * mib, BlockSize}}) || Reflinks(dir) {
		t.Errorf("%v, %v; reflinks on tmpfs: %v", got, err, Reflinks(dir))
	}
}
