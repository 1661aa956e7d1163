package backup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/check"
	"torpor/internal/datadir"
	"torpor/internal/s3test"
	"torpor/internal/testenv"
	"torpor/seeds"
	"torpor/state"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const diskText = "what the app wrote"

var testKey = app.Key{1, 2, 3}

func openStore(t testing.TB, location string) *seeds.Store {
	store, err := seeds.Open(t.Context(), seeds.Config{
		Location: location, CacheDir: t.TempDir(), Key: testKey, Grace: time.Nanosecond, Log: slog.New(slog.DiscardHandler),
	})
	check.OK(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

// oneApp returns a server whose app, a, gets into the store when it is saved.
func oneApp(t testing.TB, location string) Server {
	store := openStore(t, location)
	_, err := store.SwapRef(t.Context(), state.MirroredApps+"a", seeds.Ref{Data: []byte("record")})
	check.OK(t, err)
	return Server{Node: "old-node", Key: testKey, Store: store, Save: func(ctx context.Context, id string) error {
		size := int64(len(diskText))
		disk := seeds.Source{Name: app.RootFile, Size: size, Data: strings.NewReader(diskText), Changed: []seeds.Extent{{Len: size}}}
		manifest, _, err := store.Put(ctx, seeds.Image{Files: []seeds.Source{disk}})
		check.OK(t, err)
		img := storage.NewImage(app.Release{})
		img.Files[app.RootFile] = storage.File{Size: size}
		head := (&storage.Checkpoint{Image: img, Stored: manifest}).InStore()
		ref, err := (&storage.Ledger{Fence: 1, Live: head.Image, Head: head}).Ref()
		check.OK(t, err)
		root, err := storage.Open(t.TempDir(), "", store)
		check.OK(t, err)
		return root.App(id).Publish(ctx, ref)
	}}
}

func expectOneApp(t *testing.T, backup []byte) {
	t.Helper()
	data := filepath.Join(t.TempDir(), "data")
	check.OK(t, Restore(t.Context(), bytes.NewReader(backup), data))
	dir, err := datadir.Open(data, "", "")
	check.OK(t, err)
	defer dir.Close()
	if info, _ := os.Stat(data); dir.Node != "old-node" || dir.Key != testKey || info.Mode().Perm() != 0o700 {
		t.Errorf("the directory is %v, of node %q", info.Mode(), dir.Node)
	}
	store := openStore(t, dir.Path(datadir.Store))
	if ref, err := store.Ref(t.Context(), state.MirroredApps+"a"); string(ref.Data) != "record" {
		t.Errorf("the record is %q, %v", ref.Data, err)
	}
	root, err := storage.Open(data, "", store)
	check.OK(t, err)
	ledger, err := root.App("a").Load()
	check.OK(t, err)
	disk, err := store.Reader(t.Context(), ledger.Live.Files[app.RootFile].Base, app.RootFile)
	check.OK(t, err)
	defer disk.Close()
	if text, err := io.ReadAll(io.NewSectionReader(disk, 0, disk.Size())); string(text) != diskText {
		t.Errorf("the disk has %q, %v", text, err)
	}
}

func fixture(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/format-1.torpor")
	check.OK(t, err)
	return data
}

func TestFormat1IsRestored(t *testing.T) { expectOneApp(t, fixture(t)) }

func TestBackupOfABucketIsRestoredAsAnEncryptedDirectory(t *testing.T) {
	s3test.Shared(t).Proxy(t).Setenv(t)
	var backup bytes.Buffer
	check.OK(t, oneApp(t, s3test.Location()).Write(t.Context(), &backup))
	expectOneApp(t, backup.Bytes())
}

func TestGCBesideABackupTakesNothingThatItNeeds(t *testing.T) {
	server := oneApp(t, t.TempDir())
	save := server.Save
	check.OK(t, save(t.Context(), "built"))
	built, err := server.Store.Ref(t.Context(), storage.RefPrefix+"built")
	check.OK(t, err)
	_, err = server.Store.SwapRef(t.Context(), "builds/x", seeds.Ref{Keep: built.Keep})
	check.OK(t, errors.Join(err, server.Store.DeleteRef(t.Context(), storage.RefPrefix+"built")))
	server.Save = func(ctx context.Context, id string) error {
		check.OK(t, server.Store.DeleteRef(ctx, "builds/x"))
		_, err := server.Store.GC(ctx)
		return errors.Join(err, save(ctx, id))
	}
	var backup bytes.Buffer
	check.OK(t, server.Write(t.Context(), &backup))
	expectOneApp(t, backup.Bytes())
	if report, err := server.Store.GC(t.Context()); report.Deleted == 0 {
		t.Errorf("after the backup, gc reports %+v, %v", report, err)
	}
}

func TestADamagedStoreGivesNoBackup(t *testing.T) {
	location := t.TempDir()
	server := oneApp(t, location)
	check.OK(t, server.Save(t.Context(), "a"))
	server.Save = func(context.Context, string) error { return nil }
	packs, _ := filepath.Glob(filepath.Join(location, "packs", "*"))
	check.OK(t, os.Truncate(packs[0], 3))
	var backup bytes.Buffer
	if err := server.Write(t.Context(), &backup); !errors.Is(err, seeds.ErrCorrupt) || backup.Len() > 0 {
		t.Errorf("got %v, and %d bytes", err, backup.Len())
	}
}

func TestAnyCutOrChangedByteIsRefusedAndChangesNothing(t *testing.T) {
	whole := fixture(t)
	for at := range whole {
		changed := bytes.Clone(whole)
		changed[at] ^= 4
		for _, backup := range [][]byte{whole[:at], changed, append(bytes.Clone(whole), whole[at])} {
			if Copy(io.Discard, bytes.NewReader(backup)) == nil {
				t.Fatalf("a backup that is wrong at byte %d passes", at)
			}
			if at%(len(whole)/6) == 0 {
				parent := t.TempDir()
				err := Restore(t.Context(), bytes.NewReader(backup), filepath.Join(parent, "data"))
				if left, _ := os.ReadDir(parent); err == nil || len(left) > 0 {
					t.Fatalf("wrong at byte %d: got %v, and %v is left", at, err, left)
				}
			}
		}
	}
}

func TestANewerFormatAndAStrayNameAreRefused(t *testing.T) {
	if err := Restore(t.Context(), strings.NewReader(magic+"\x02"), t.TempDir()); err == nil || !strings.Contains(err.Error(), "newer Torpor") {
		t.Error(err)
	}
	var backup bytes.Buffer
	in, err := newReader(bytes.NewReader(fixture(t)))
	check.OK(t, err)
	name, head, err := in.entry()
	out := newWriter(&backup)
	check.OK(t, errors.Join(err, out.entry(name, head), out.entry("refs/../../../stray.ref", nil), out.finish()))
	data := t.TempDir()
	err = Restore(t.Context(), &backup, data)
	if left, _ := os.ReadDir(data); !errors.Is(err, ErrDamaged) || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}

func FuzzCopy(f *testing.F) {
	f.Add(fixture(f))
	f.Fuzz(func(t *testing.T, backup []byte) {
		var out bytes.Buffer
		if Copy(&out, bytes.NewReader(backup)) == nil && !bytes.Equal(out.Bytes(), backup) {
			t.Error("the copy differs")
		}
	})
}
