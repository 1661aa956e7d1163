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
	"torpor/internal/check"
	"torpor/seeds"
)

func TestDiscard_SparesWhatTheLedgerNames(t *testing.T) {
	r := newRoot(t)
	d := r.App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 0)), d, img, want)
	check.OK(t, d.Commit(&Ledger{Fence: 1, Live: img}))
	check.OK(t, d.Discard(img))
	expect(t, r, d, img, want)
}

func TestPut_StoresTheDisksOfAnImageWhoseMemoryIsLost(t *testing.T) {
	d := newRoot(t).App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 0)), d, img, want)
	check.OK(t, os.RemoveAll(d.filePath(img, app.MemoryFile)))
	stored := img.InStore(check.Get(d.Put(t.Context(), img, nil))(t).Manifest)
	if _, err := d.ReadMark(t.Context(), stored); !errors.Is(err, ErrNoMark) {
		t.Errorf("reading its mark gave %v", err)
	}
	fs := check.Get(d.Open(t.Context(), stored.Copy().WithoutMemory()))(t)
	defer fs.Close()
	got := make([]byte, testSize)
	if check.Get(fs.File(testVolume).ReadAt(got, 0))(t); !bytes.Equal(got, want[testVolume]) {
		t.Error("the volume is not what was written")
	}
}

func TestProtect_KeepsABaseFromCollectionBeforeAnyPublish(t *testing.T) {
	store := check.Get(seeds.Open(t.Context(), seeds.Config{
		Location: t.TempDir(), CacheDir: t.TempDir(), Grace: time.Nanosecond, Log: slog.New(slog.DiscardHandler),
	}))(t)
	defer store.Close()
	d := check.Get(Open(t.TempDir(), "", store))(t).App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 0)), d, img, want)
	base := check.Get(d.Put(t.Context(), img, nil))(t).Manifest
	check.OK(t, d.Protect(t.Context(), img.InStore(base)))
	if report := check.Get(store.GC(t.Context()))(t); report.Deleted != 0 || report.Manifests != 1 {
		t.Errorf("gc reports %+v", report)
	}
	if l := check.Get(d.Fetch(t.Context()))(t); l != nil {
		t.Errorf("the store has the state %+v", l)
	}
}
