package seeds

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"torpor/internal/check"
)

// fixtureContent is file "f" of the image that ref apps/example names, in testdata.
func fixtureContent() []byte {
	return slices.Concat(bytes.Repeat([]byte("base"), 1024), make([]byte, 2*blockSize), bytes.Repeat([]byte("changed "), 600))
}

func expectFixture(t *testing.T, s *Store) {
	ref, err := s.Ref(t.Context(), "apps/example")
	if err != nil || ref.Fence != 7 || string(ref.Data) != "data" {
		t.Fatalf("%+v: %v", ref, err)
	}
	expect(t, s, ref.Manifest, fixtureContent())
	if report := collect(t, s); report.Manifests != 2 || report.Packs != 2 || report.Deleted > 0 {
		t.Errorf("%+v", report)
	}
}

func TestFormat_OpensAVersion1Directory(t *testing.T) {
	at := inDirectory(t)
	check.OK(t, os.CopyFS(string(at), os.DirFS("testdata/directory-v1")))
	expectFixture(t, at.open(t))
}

func TestFormat_OpensAVersion1Bucket(t *testing.T) {
	at, _ := behindProxy(t)
	s, fixture := at.open(t), &directory{filepath.Join(t.TempDir(), "copy")}
	check.OK(t, os.CopyFS(fixture.root, os.DirFS("testdata/bucket-v1")))
	files, err := fixture.walk(t.Context(), "", "", nil)
	check.OK(t, err)
	for _, o := range files {
		data, _, err := fixture.get(t.Context(), o.name)
		check.OK(t, err)
		check.OK(t, s.objects.put(t.Context(), o.name, data))
	}
	expectFixture(t, at.open(t))
}

func TestFormat_RefusesNewerVersions(t *testing.T) {
	at, newer := inDirectory(t), []byte(`{"Format": 2, "Fence": "of another type"}`)
	s, manifest := at.open(t), []byte(manifestMagic+"\x02")
	for _, name := range []string{formatName, ledgerName, "refs/a.ref"} {
		check.OK(t, s.objects.put(t.Context(), name, newer))
	}
	check.OK(t, s.objects.put(t.Context(), idOf(manifest).name(), manifest))
	_, err := Open(t.Context(), at.config(t))
	check.ErrorIs(t, err, ErrNewer)
	_, err = s.Ref(t.Context(), "a")
	check.ErrorIs(t, err, ErrNewer)
	_, err = s.GC(t.Context())
	check.ErrorIs(t, err, ErrNewer)
	_, err = s.Manifest(t.Context(), idOf(manifest))
	check.ErrorIs(t, err, ErrNewer)
}

func FuzzManifest(f *testing.F) {
	names, _ := filepath.Glob("testdata/directory-v1/manifests/*")
	for _, name := range names {
		data, err := os.ReadFile(name)
		check.OK(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := decodeManifest(data)
		if err != nil {
			return
		}
		for _, f := range m.files {
			var end int64
			for _, p := range f.pieces {
				if p.Off < end || p.Len <= 0 || p.end() > roundUp(f.size) || !p.chunk.plain().contains(Extent{p.inPack(p.Off), p.Len}) {
					t.Fatalf("piece %+v lies outside its file or its chunk", p)
				}
				end = p.end()
			}
		}
		for _, r := range m.runs(packSize, func(*chunk) bool { return true }) {
			if r.stored().end() > maxStoredPack || r.plain().end() > maxPackBlocks*blockSize {
				t.Fatalf("run %v is larger than a pack", r.stored())
			}
		}
	})
}

func FuzzChunk(f *testing.F) {
	block := fixtureContent()[:blockSize]
	for _, e := range []encoding{zstdEncoding, s2Encoding} {
		stored := e.compress(nil, block)
		if got, err := decompress(make([]byte, 0, blockSize), stored); err != nil || !bytes.Equal(got, block) {
			f.Fatalf("encoding %d does not round-trip: %v", e, err)
		}
		f.Add(stored)
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		r := run{{sum: sha256.Sum256(block), pack: &pack{}, size: int64(len(stored)), blocks: 1}}
		if got, err := r.decode(vault{}, stored); err == nil && !bytes.Equal(got, block) {
			t.Fatal("other bytes were accepted")
		}
	})
}
