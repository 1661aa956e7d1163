package storage

import (
	"bytes"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/runtime"
	"torpor/seeds"
)

const (
	testSize   = 256 << 10
	testVolume = "volume-data"
)

func newRoot(t *testing.T) *Root {
	store := check.Get(seeds.Open(t.Context(), seeds.Config{Location: t.TempDir(), CacheDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}))(t)
	t.Cleanup(func() { store.Close() })
	return check.Get(Open(t.TempDir(), t.TempDir(), store))(t)
}

// content is what an image's files should hold.
type content map[string][]byte

func (c content) clone() content {
	other := content{}
	for name, data := range c {
		other[name] = bytes.Clone(data)
	}
	return other
}

func emptyImage() (*Image, content) {
	img, want := NewImage(app.Release{}), content{}
	for _, name := range []string{app.MemoryFile, app.RootFile, testVolume} {
		img.Files[name], want[name] = File{Size: testSize}, make([]byte, testSize)
	}
	return img, want
}

// scribble runs an image as a VM would, and puts it to rest.
func scribble(t *testing.T, rng *rand.Rand, d Dir, img *Image, want content) {
	t.Helper()
	fs := check.Get(d.Open(t.Context(), img))(t)
	defer fs.Close()
	check.OK(t, d.ClearMark(img))
	img.MarkIn = ""
	for _, name := range []string{app.MemoryFile, app.RootFile, testVolume} {
		for range rng.IntN(4) {
			off := rng.IntN(testSize - 9000)
			data := bytes.Repeat([]byte{byte(rng.IntN(3) * rng.IntN(128))}, rng.IntN(9000))
			check.Get(fs.File(name).WriteAt(data, int64(off)))(t)
			copy(want[name][off:], data)
		}
	}
	check.OK(t, fs.Flush())
	mark := fs.NewMark()
	mark.Snapshot = &runtime.Snapshot{State: []byte("devices")}
	check.OK(t, d.WriteMark(img, mark))
}

func expect(t *testing.T, r *Root, d Dir, img *Image, want content) {
	t.Helper()
	scratch := r.Scratch(app.NewID())
	img = check.Get(d.Clone(t.Context(), img, scratch))(t)
	if mark := check.Get(scratch.ReadMark(t.Context(), img))(t); string(mark.Snapshot.State) != "devices" {
		t.Fatalf("the device state is %q", mark.Snapshot.State)
	}
	fs := check.Get(scratch.Open(t.Context(), img))(t)
	defer fs.Close()
	for name, data := range want {
		got := make([]byte, testSize)
		if check.Get(fs.File(name).ReadAt(got, 0))(t); !bytes.Equal(got, data) {
			t.Fatalf("%s is not what was written", name)
		}
	}
}

func TestImages_HoldWhatWasWrittenThroughCheckpointsUploadsRestoresAndArchives(t *testing.T) {
	for seed := range uint64(4) {
		rng, r := rand.New(rand.NewPCG(seed, 0)), newRoot(t)
		d, l, saved := r.App("a"), &Ledger{Fence: 1}, map[*Checkpoint]content{}
		var want content
		l.Live, want = emptyImage()
		scribble(t, rng, d, l.Live, want)
		for range 30 {
			var c *Checkpoint
			if len(l.Checkpoints) > 0 {
				c = l.Checkpoints[rng.IntN(len(l.Checkpoints))]
			}
			switch step := rng.IntN(7); {
			case step < 2:
				scribble(t, rng, d, l.Live, want)
			case step < 4 || c == nil:
				c = &Checkpoint{Name: app.NewID(), Image: check.Get(d.Clone(t.Context(), l.Live, d))(t), Of: l.Live.ID, Created: time.Now()}
				l.Checkpoints, saved[c] = append(l.Checkpoints, c), want.clone()
			case step < 6 && c.Stored == "":
				l.Record(c, check.Get(d.Put(t.Context(), c.Image, nil))(t))
			case c.Stored != "" && rng.IntN(2) == 0:
				l.Live, want = c.InStore().Image.Copy(), saved[c].clone()
			default:
				l.Live, want = check.Get(d.Clone(t.Context(), c.Image, d))(t), saved[c].clone()
			}
			check.OK(t, d.Sweep(l))
		}
		expect(t, r, d, l.Live, want)
		for c := range maps.Keys(saved) {
			if expect(t, r, d, c.Image, saved[c]); c.Stored != "" {
				expect(t, r, d, c.InStore().Image, saved[c])
			}
		}
	}
}

func TestRef_LetsAnotherNodeGoOnAndShutsOutTheFormerOwner(t *testing.T) {
	r := newRoot(t)
	d, l := r.App("a"), &Ledger{Fence: 1}
	var want content
	l.Live, want = emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 1)), d, l.Live, want)
	c := &Checkpoint{Name: "c", Image: check.Get(d.Clone(t.Context(), l.Live, d))(t), Of: l.Live.ID, Created: time.Now()}
	l.Checkpoints = append(l.Checkpoints, c)
	l.Record(c, check.Get(d.Put(t.Context(), c.Image, nil))(t))
	check.OK(t, d.Publish(t.Context(), check.Get(l.Ref())(t)))

	other := check.Get(Open(t.TempDir(), "", r.store))(t)
	taken := check.Get(other.App("a").Fetch(t.Context()))(t)
	expect(t, other, other.App("a"), taken.Live, want)
	taken.Fence = 2
	check.OK(t, other.App("a").Publish(t.Context(), check.Get(taken.Ref())(t)))
	if err := d.Publish(t.Context(), check.Get(l.Ref())(t)); !errors.Is(err, seeds.ErrFenced) {
		t.Fatalf("the former owner published: %v", err)
	}
}

func TestMark_IsValidOnlyWhole(t *testing.T) {
	d := newRoot(t).App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 1)), d, img, want)
	whole := check.Get(os.ReadFile(d.markPath(img)))(t)
	for i := range whole {
		damaged := bytes.Clone(whole)
		damaged[i] ^= 1
		for _, data := range [][]byte{damaged, whole[:i]} {
			if _, err := decodeMark(data); !errors.Is(err, ErrDamagedMark) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
	check.OK(t, d.ClearMark(img))
	if _, err := d.ReadMark(t.Context(), img); !errors.Is(err, ErrNoMark) {
		t.Fatalf("a cleared mark gave %v", err)
	}
}

func TestMark_APeekAgreesWithWhatWasWritten(t *testing.T) {
	d := newRoot(t).App("a")
	img, _ := emptyImage()
	at := time.Unix(1700000000, 123)
	for _, snapshot := range []*runtime.Snapshot{{State: []byte("state")}, nil} {
		check.OK(t, d.WriteMark(img, &Mark{Time: at, Sizes: map[string]int64{"snapshot": 1}, Snapshot: snapshot, URL: "snapshot"}))
		if rested, has := d.PeekMark(img); !rested.Equal(at) || has != (snapshot != nil) {
			t.Errorf("with the snapshot %v: got %v, %t", snapshot, rested, has)
		}
	}
	check.OK(t, d.ClearMark(img))
	if rested, has := d.PeekMark(img); !rested.IsZero() || has {
		t.Errorf("a cleared mark gave %v, %t", rested, has)
	}
}

func TestClone_OfACrashedImageHasItsDisksAndNoMemory(t *testing.T) {
	d := newRoot(t).App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 1)), d, img, want)
	check.OK(t, d.ClearMark(img))
	clone := check.Get(d.Clone(t.Context(), img, d))(t)
	if _, has := clone.Files[app.MemoryFile]; has || len(clone.Files) != 2 || check.Get(d.ReadMark(t.Context(), clone))(t).Snapshot != nil {
		t.Fatalf("the clone has %v", clone.Files)
	}
}

func TestOpen_DoesNotReplaceALostDiskWithAnEmptyOne(t *testing.T) {
	d := newRoot(t).App("a")
	img, want := emptyImage()
	scribble(t, rand.New(rand.NewPCG(1, 1)), d, img, want)
	check.OK(t, os.RemoveAll(d.filePath(img, testVolume)))
	if _, err := d.Open(t.Context(), img); err == nil || errors.Is(err, ErrMemory) {
		t.Fatalf("opening gave %v", err)
	}
}

func TestFormats_Version1Opens(t *testing.T) {
	data := check.Get(os.ReadFile(filepath.Join("testdata", "ledger-1.json")))(t)
	l := check.Get(parseLedger(data))(t)
	if l.Fence != 3 || l.Live.Release.Config.Port != 8080 || l.Live.Files[testVolume].Size != testSize || !l.Live.Local() || l.NewestStored().Name != "first" {
		t.Errorf("the ledger is %+v", l)
	}
	if _, err := parseLedger(bytes.Replace(data, []byte(`"format":1`), []byte(`"format":2`), 1)); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("a newer ledger gave %v", err)
	}
	m := check.Get(decodeMark(check.Get(os.ReadFile(filepath.Join("testdata", "mark-1")))(t)))(t)
	if string(m.Snapshot.State) != "devices" || m.Sizes[app.RootFile] != testSize {
		t.Errorf("the mark is %+v", m)
	}
}

func FuzzLedger(f *testing.F) {
	f.Add(check.Get(os.ReadFile(filepath.Join("testdata", "ledger-1.json")))(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if l, err := parseLedger(data); err == nil {
			if _, err := l.Ref(); err != nil {
				t.Skip("it holds a time that JSON cannot")
			}
			if !filepath.IsLocal(l.Live.ID) {
				t.Fatalf("the image %q is outside the app's directory", l.Live.ID)
			}
		}
	})
}
