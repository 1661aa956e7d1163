package storage

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"torpor/app"
	"torpor/seeds"
)

func TestDiscard_SparesWhatTheLedgerNames(t *testing.T) {
	r := newRoot(t)
	d := r.App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 0)), d, img, want)
	check(t, d.Commit(&Ledger{Fence: 1, Live: img}))
	check(t, d.Discard(img))
	expect(t, r, d, img, want)
}

func TestPut_StoresTheDisksOfAnImageWhoseMemoryIsLost(t *testing.T) {
	d := newRoot(t).App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 0)), d, img, want)
	check(t, os.RemoveAll(d.filePath(img, app.MemoryFile)))
	stored := img.InStore(must(d.Put(t.Context(), img, nil)).Manifest)
	if _, err := d.ReadMark(t.Context(), stored); !errors.Is(err, ErrNoMark) {
		t.Errorf("reading its mark gave %v", err)
	}
	fs := must(d.Open(t.Context(), stored.Copy().withoutMemory()))
	defer fs.Close()
	got := make([]byte, testSize)
	if must(fs.File(testVolume).ReadAt(got, 0)); !bytes.Equal(got, want[testVolume]) {
		t.Error("the volume is not what was written")
	}
}

func TestProtect_KeepsABaseFromCollectionBeforeAnyPublish(t *testing.T) {
	store := must(seeds.Open(t.Context(), seeds.Config{
		Location: t.TempDir(), CacheDir: t.TempDir(), Grace: time.Nanosecond, Log: slog.New(slog.DiscardHandler),
	}))
	defer store.Close()
	d := must(Open(t.TempDir(), "", store)).App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 0)), d, img, want)
	base := must(d.Put(t.Context(), img, nil)).Manifest
	check(t, d.Protect(t.Context(), img.InStore(base)))
	if report := must(store.GC(t.Context())); report.Deleted != 0 || report.Manifests != 1 {
		t.Errorf("gc reports %+v", report)
	}
	if l := must(d.Fetch(t.Context())); l != nil {
		t.Errorf("the store has the state %+v", l)
	}
}
