package seeds

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/s3test"
	"torpor/internal/testenv"
)

// noGrace makes everything that exists old enough for gc.
const noGrace = time.Nanosecond

func withoutGrace(c *Config) { c.Grace = noGrace }

// place is a store's location. Each open is another node, with an empty cache.
type place string

func (p place) config(t testing.TB) Config {
	return Config{Location: string(p), CacheDir: filepath.Join(t.TempDir(), "cache"), Key: [32]byte{1}, Log: slog.New(slog.DiscardHandler)}
}

func (p place) open(t testing.TB, options ...func(*Config)) *Store {
	t.Helper()
	config := p.config(t)
	for _, option := range options {
		option(&config)
	}
	s, err := Open(t.Context(), config)
	check.OK(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func inDirectory(t testing.TB) place { return place(filepath.Join(t.TempDir(), "store")) }

func TestMain(m *testing.M) { testenv.Main(m) }

// behindProxy is a new store in a real S3 server.
func behindProxy(t testing.TB) (place, *s3test.Proxy) {
	proxy := s3test.Shared(t).Proxy(t)
	proxy.Setenv(t)
	return place(s3test.Location()), proxy
}

func onEachStore(t *testing.T, test func(*testing.T, place)) {
	t.Run("directory", func(t *testing.T) { test(t, inDirectory(t)) })
	t.Run("s3", func(t *testing.T) {
		s3test.Shared(t).Setenv(t)
		test(t, place(s3test.Location()))
	})
}

// noise does not compress.
func noise(seed uint64, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 24)}).Read(data)
	return data
}

func whole(data []byte) Source {
	return Source{Name: "f", Size: int64(len(data)), Changed: []Extent{{0, int64(len(data))}}, Data: bytes.NewReader(data)}
}

func putStats(t testing.TB, s *Store, files ...Source) (ID, PutStats) {
	t.Helper()
	id, stats, err := s.Put(t.Context(), Image{Files: files})
	check.OK(t, err)
	return id, stats
}

func mustPut(t testing.TB, s *Store, files ...Source) ID {
	t.Helper()
	id, _ := putStats(t, s, files...)
	return id
}

// point sets a ref, whatever it was.
func point(t testing.TB, s *Store, name string, id ID, keep ...ID) {
	t.Helper()
	old, _ := s.Ref(t.Context(), name)
	_, err := s.SwapRef(t.Context(), name, Ref{Manifest: id, Keep: keep, Version: old.Version})
	check.OK(t, err)
}

func collect(t testing.TB, s *Store) Report {
	t.Helper()
	report, err := s.GC(t.Context())
	check.OK(t, err)
	return report
}

func open(t testing.TB, s *Store, id ID) *Reader {
	t.Helper()
	r, err := s.Reader(t.Context(), id, "f")
	check.OK(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func expect(t testing.TB, s *Store, id ID, want []byte) {
	t.Helper()
	r := open(t, s, id)
	defer r.Close()
	got := bytes.Repeat([]byte{0xAA}, int(r.Size()))
	_, err := r.ReadAt(got, 0)
	check.OK(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("manifest %.12s does not hold what was Put", id)
	}
}
