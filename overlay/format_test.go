package overlay

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"torpor/internal/check"
)

// fixture unpacks an overlay of format 1. The archive keeps the layers' holes.
func fixture(t testing.TB) (dir string, layers []string) {
	dir = t.TempDir()
	check.OK(t, exec.Command("tar", "-xf", "testdata/v1.tar.gz", "-C", dir).Run())
	layers, err := filepath.Glob(filepath.Join(dir, "*"+layerSuffix))
	check.OK(t, err)
	return dir, layers
}

func TestFormatOneStillOpens(t *testing.T) {
	dir, _ := fixture(t)
	base := bytes.Repeat([]byte("b"), 8*BlockSize)
	want := append(slices.Clone(base[:4*BlockSize]), make([]byte, 100)...)
	copy(want[10:], "frozen")
	clear(want[BlockSize:][:BlockSize])
	copy(want[4*BlockSize:], "live")
	f := mustOpen(t, dir, bytes.NewReader(base))
	same(t, "fixture", content(t, f), want)
	if got := f.Changed(1); f.Seq() != 1 || !slices.Equal(got, []Extent{{BlockSize, BlockSize}, {4 * BlockSize, 100}}) {
		t.Errorf("seq %d, changed %v", f.Seq(), got)
	}
}

func overwrite(path string, p []byte, off int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(p, off)
	return errors.Join(err, f.Close())
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	for name, c := range map[string]struct {
		harm func(manifest string, layers []string) error
		want error
	}{
		"no manifest":    {func(m string, _ []string) error { return os.Remove(m) }, fs.ErrNotExist},
		"empty manifest": {func(m string, _ []string) error { return os.Truncate(m, 0) }, ErrDamaged},
		"altered size":   {func(m string, _ []string) error { return overwrite(m, []byte("2"), 20) }, ErrDamaged},
		"newer manifest": {func(m string, _ []string) error { return overwrite(m, []byte("2"), 11) }, ErrNewer},
		"missing layer":  {func(_ string, l []string) error { return os.Remove(l[0]) }, ErrDamaged},
		"short layer":    {func(_ string, l []string) error { return os.Truncate(l[0], dataStart) }, ErrDamaged},
		"newer layer":    {func(_ string, l []string) error { return overwrite(l[0], []byte{2}, 8) }, ErrNewer},
		"wrong layer":    {func(_ string, l []string) error { return errors.Join(os.Remove(l[0]), os.Link(l[1], l[0])) }, ErrDamaged},
	} {
		dir, layers := fixture(t)
		check.OK(t, c.harm(filepath.Join(dir, manifestName), layers))
		if _, err := Open(dir, nil); !errors.Is(err, c.want) || errors.Is(err, fs.ErrNotExist) != errors.Is(c.want, fs.ErrNotExist) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzManifest(f *testing.F) {
	dir, _ := fixture(f)
	seed, err := os.ReadFile(filepath.Join(dir, manifestName))
	check.OK(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		// With its checksum repaired, too, so that the later checks are reached.
		altered, _ := parseManifest(data)
		for _, data := range [][]byte{data, altered.encode()} {
			m, err := parseManifest(data)
			if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewer) {
				t.Fatal(err)
			}
			for _, l := range m.Layers {
				if err == nil && (!filepath.IsLocal(l.Name) || checkSize(l.Size) != nil) {
					t.Fatalf("accepted %+v", l)
				}
			}
		}
	})
}

func FuzzLayer(f *testing.F) {
	f.Add([]byte{}, []byte{1, 0, 0, 0, 0, 0, 0, 0, 2}, uint16(0))
	f.Add([]byte(layerMagic+"\x02"), []byte{1, 0, 0, 0, 0, 0, 0, 0, 1}, uint16(0))
	f.Add([]byte{}, []byte{255, 255, 0, 0, 0, 0, 0, 0, 1}, uint16(0))
	f.Add([]byte{}, []byte{255}, uint16(1))
	f.Fuzz(func(t *testing.T, header, blockMap []byte, cut uint16) {
		const size = 10*BlockSize + 1
		file, d, _ := counted(t, size)
		raw := file.layers.live().file
		check.OK(t, errors.Join(raw.write("", header, 0), raw.write("", blockMap, mapStart), raw.truncate("", layerLength(size)-int64(cut))))
		file, err := open(d, "dir", nil)
		if err == nil {
			for _, e := range append(file.Changed(0), file.Zeros()...) {
				if e.Len <= 0 || file.checkRange(e.Off, e.Len) != nil {
					t.Fatalf("extent %v", e)
				}
			}
			_, err = file.ReadAt(make([]byte, size), 0)
		}
		if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewer) {
			t.Fatal(err)
		}
	})
}
