// Package statetest gives tests a catalog on a real Redis.
package statetest

import (
	"log/slog"
	"testing"

	"torpor/state"
)

// Catalog returns an empty catalog on a Redis of its own. Both end with the test.
func Catalog(t testing.TB) *state.Catalog {
	t.Helper()
	return Open(t, Redis(t).URL(), nil)
}

// Redis starts a server that ends with the test.
func Redis(t testing.TB) *state.Redis {
	t.Helper()
	server, err := state.StartRedis(t.Context(), t.TempDir(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	return server
}

// Open returns a catalog that is closed with the test. The mirror may be nil.
func Open(t testing.TB, url string, mirror state.Mirror) *state.Catalog {
	t.Helper()
	catalog, err := state.Open(t.Context(), state.Config{URL: url, Mirror: mirror, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { catalog.Close() })
	return catalog
}
