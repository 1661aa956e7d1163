package seeds

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torpor/internal/check"
)

// scatter changes n blocks of a copy of content, evenly apart.
func scatter(base ID, content []byte, n int, seed uint64) (Source, []byte) {
	next := slices.Clone(content)
	src := Source{Name: "f", Size: int64(len(next)), Base: base, Data: bytes.NewReader(next)}
	for i := range n {
		off := (i*len(next)/n + int(seed)*blockSize) % len(next) &^ (blockSize - 1)
		copy(next[off:], noise(seed<<12+uint64(i), blockSize))
		src.Changed = append(src.Changed, Extent{int64(off), blockSize})
	}
	return src, next
}

func TestPut_KeepsFilesAndMeta(t *testing.T) {
	onEachStore(t, func(t *testing.T, at place) {
		s, content := at.open(t), noise(1, 9<<20+123)
		kept := mustPut(t, s)
		id, stats, err := s.Put(t.Context(), Image{Files: []Source{whole(content), {Name: "empty"}}, Meta: []byte("meta"), Keep: []ID{kept}})
		check.OK(t, err)
		if !s.Cached(id) || stats.FileBytes["f"] < int64(len(content)) || stats.NewBytes <= stats.FileBytes["f"] {
			t.Errorf("cached: %v, stats: %+v", s.Cached(id), stats)
		}
		other := at.open(t)
		m, err := other.Manifest(t.Context(), id)
		check.OK(t, err)
		size, _ := m.Size("f")
		if string(m.Meta) != "meta" || m.file("empty") == nil || size != int64(len(content)) || m.Keep[0] != kept {
			t.Errorf("manifest: %q %d %v", m.Meta, size, m.Keep)
		}
		if other.Cached(id) {
			t.Error("cached on a node that has not read it")
		}
		expect(t, other, id, content)
		_, err = other.Reader(t.Context(), id, "absent")
		check.ErrorIs(t, err, ErrNotFound)
		for _, absent := range []ID{idOf(nil), "", "../format"} {
			_, err = other.Manifest(t.Context(), absent)
			check.ErrorIs(t, err, ErrNotFound)
		}
	})
}

func TestPut_CostsOnlyTheBlocksThatDiffer(t *testing.T) {
	s, content := inDirectory(t).open(t), noise(1, 16<<20)
	src, next := scatter(mustPut(t, s, whole(content)), content, 100, 1)
	for _, changed := range [][]Extent{src.Changed, {{0, src.Size}}} {
		src.Changed = changed
		id, stats := putStats(t, s, src)
		if stats.NewBytes > 100*blockSize+16<<10 {
			t.Errorf("100 blocks cost %d bytes", stats.NewBytes)
		}
		expect(t, s, id, next)
	}
}

type endless byte

func (e endless) ReadAt(p []byte, _ int64) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestPut_HolesAndZerosCostNothing(t *testing.T) {
	at, proxy := behindProxy(t)
	const size = 100 << 30
	id, stats := putStats(t, at.open(t),
		Source{Name: "f", Size: size, Changed: []Extent{{0, size}}, Zeros: []Extent{{0, size - 1}}, Data: endless(9)},
		Source{Name: "zeros", Size: size, Changed: []Extent{{0, 8 << 20}}, Data: endless(0)})
	if stats.NewBytes > 512 {
		t.Errorf("stored %d bytes", stats.NewBytes)
	}
	r, got := open(t, at.open(t), id), noise(1, 1<<20)
	proxy.Reset()
	_, err := r.ReadAt(got, size/2)
	check.OK(t, err)
	if !bytes.Equal(got, make([]byte, len(got))) || proxy.Counts().Requests > 0 {
		t.Errorf("a hole was not zeros, or cost %d requests", proxy.Counts().Requests)
	}
	if _, err = r.ReadAt(got[:2], size-2); err != nil || got[0] != 0 || got[1] != 9 {
		t.Errorf("the last bytes are %v: %v", got[:2], err)
	}
}

func TestPut_SharesChunksOfMovedDataAfterARestart(t *testing.T) {
	at, content := inDirectory(t), noise(1, 24<<20)
	s := at.open(t)
	mustPut(t, s, whole(content))
	s.Close()
	s = at.open(t, func(c *Config) { *c = s.config })
	moved := slices.Concat(noise(2, 3*blockSize), content[:12<<20], noise(3, blockSize), content[12<<20:])
	id, stats := putStats(t, s, whole(moved))
	if stats.NewBytes > 2<<20 {
		t.Errorf("four new blocks cost %d bytes", stats.NewBytes)
	}
	expect(t, at.open(t), id, moved)
}

func TestPut_LongChainsStayCompact(t *testing.T) {
	t.Run("small changes", func(t *testing.T) {
		s, content := inDirectory(t).open(t), noise(1, 2<<20)
		id := mustPut(t, s, whole(content))
		for step := range uint64(3 * maxSmallPacks) {
			var src Source
			src, content = scatter(id, content, 2, step+1)
			id = mustPut(t, s, src)
			if m := s.localManifest(id); len(m.packs) > maxSmallPacks+4 || m.encoded > 8<<10 {
				t.Fatalf("step %d: %d packs, and a manifest of %d bytes", step, len(m.packs), m.encoded)
			}
		}
		expect(t, s, id, content)
	})
	t.Run("each leaves a block of a large change", func(t *testing.T) {
		s, content := inDirectory(t).open(t, withoutGrace), make([]byte, 4<<20)
		var id ID
		for step := range 14 {
			copy(content[step*blockSize:], noise(uint64(step), len(content)))
			src := whole(content)
			src.Base, src.Changed = id, []Extent{{int64(step * blockSize), src.Size}}
			id = mustPut(t, s, src)
			point(t, s, "head", id)
			if kept := collect(t, s).Bytes; kept > 2*src.Size+wasteAllowance+1<<20 {
				t.Fatalf("step %d: the store keeps %d bytes", step, kept)
			}
		}
		s.Evict(1 << 40)
		expect(t, s, id, content)
	})
}

func TestPut_RefusesBadImages(t *testing.T) {
	s := inDirectory(t).open(t)
	base := mustPut(t, s, whole(noise(1, 100)))
	for name, image := range map[string]Image{
		"no name":           {Files: []Source{{}}},
		"one name twice":    {Files: []Source{{Name: "f"}, {Name: "f"}}},
		"negative size":     {Files: []Source{{Name: "f", Size: -1}}},
		"negative extent":   {Files: []Source{{Name: "f", Size: 9, Zeros: []Extent{{-1, 2}}}}},
		"no data":           {Files: []Source{{Name: "f", Size: 9, Changed: []Extent{{0, 2}}}}},
		"short data":        {Files: []Source{{Name: "f", Size: 9, Changed: []Extent{{0, 9}}, Data: strings.NewReader("abc")}}},
		"unknown base":      {Files: []Source{{Name: "f", Base: idOf(nil)}}},
		"unknown base file": {Files: []Source{{Name: "g", Base: base}}},
		"unknown keep":      {Keep: []ID{idOf(nil)}},
	} {
		if _, _, err := s.Put(t.Context(), image); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if held := s.holds.inUse(); len(held) > 0 {
		t.Errorf("failed Puts still hold %v", held)
	}
}

func TestStore_FilesAreOwnerOnly(t *testing.T) {
	s := inDirectory(t).open(t)
	point(t, s, "a/b/c", mustPut(t, s, whole(noise(1, 9000))))
	s.Close()
	for _, root := range []string{s.config.Location, s.config.CacheDir} {
		check.OK(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode()&0o077 != 0 {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
			return err
		}))
	}
}

func TestVerify_FindsDamageThatTheCacheHides(t *testing.T) {
	onEachStore(t, func(t *testing.T, at place) {
		s := at.open(t)
		var packs []string
		for i, name := range []string{"altered", "missing", "short", "sound"} {
			id := mustPut(t, s, whole(noise(uint64(i), 1<<20)))
			point(t, s, name, id)
			packs = append(packs, s.localManifest(id).packs[0].name())
		}
		if report, err := s.Verify(t.Context()); err != nil || report.Refs != 4 || report.Packs != 4 || report.Bytes < 4<<20 {
			t.Fatalf("%+v: %v", report, err)
		}
		data, _, err := s.get(t.Context(), packs[0])
		check.OK(t, err)
		data[len(data)/2] ^= 1
		check.OK(t, s.objects.put(t.Context(), packs[0], data))
		check.OK(t, s.remove(t.Context(), packs[1]))
		check.OK(t, s.objects.put(t.Context(), packs[2], data[:100]))
		report, err := s.Verify(t.Context())
		check.ErrorIs(t, err, ErrCorrupt)
		for i, name := range packs {
			if strings.Contains(strings.Join(report.Problems, "\n"), name) != (i < 3) {
				t.Errorf("pack %d, %s: the problems are %q", i, name, report.Problems)
			}
		}
	})
}

func TestOpen_RefusesBadLocations(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	check.OK(t, os.WriteFile(file, nil, 0o600))
	for _, location := range []place{"", "s3://", "gs://bucket/x", place(file)} {
		if s, err := Open(t.Context(), location.config(t)); err == nil {
			s.Close()
			t.Errorf("opened %q", location)
		}
	}
}
