package overlay

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os/exec"
	"testing"

	"torpor/internal/check"
)

const mib = 1 << 20

func noise(seed uint64, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(p)
	return p
}

func mustCreate(t testing.TB, dir string, base io.ReaderAt, size int64) *File {
	t.Helper()
	f, err := Create(dir, base, size)
	check.OK(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func mustOpen(t testing.TB, dir string, base io.ReaderAt) *File {
	t.Helper()
	f, err := Open(dir, base)
	check.OK(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func put(t testing.TB, f *File, p []byte, off int64) {
	t.Helper()
	_, err := f.WriteAt(p, off)
	check.OK(t, err)
}

func seal(t testing.TB, f *File) *Frozen {
	t.Helper()
	z, err := f.Seal()
	check.OK(t, err)
	t.Cleanup(z.Release)
	return z
}

func content(t testing.TB, f *File) []byte {
	t.Helper()
	p := bytes.Repeat([]byte{0xee}, int(f.Size()))
	_, err := f.ReadAt(p, 0)
	check.OK(t, err)
	return p
}

func same(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		t.Fatalf("%s: got %d bytes, want %d; they differ at %d", what, len(got), len(want), at)
	}
}

func copyOverlay(t testing.TB, dir string) string {
	to := t.TempDir()
	check.OK(t, exec.Command("cp", "-a", "--sparse=always", dir+"/.", to).Run())
	return to
}
