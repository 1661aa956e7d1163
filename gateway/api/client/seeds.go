package client

import (
	"context"
	"io"
	"time"
)

// Template is a name from which apps can be created.
type Template struct {
	Name       string    `json:"name"`
	Generation string    `json:"generation"`
	Created    time.Time `json:"created"`
	Origin     string    `json:"origin"`
}

// StoreUsage is how much the store and the server's cache hold.
type StoreUsage struct {
	Manifests   int   `json:"manifests"`
	Packs       int   `json:"packs"`
	StoredBytes int64 `json:"stored_bytes"`
	CacheBytes  int64 `json:"cache_bytes"`
	CacheLimit  int64 `json:"cache_limit"`
}

// Seeds describes the store.
type Seeds struct {
	Templates []Template `json:"templates"`
	Usage     StoreUsage `json:"usage"`
}

// StoreReport is the outcome of Verify or GC.
type StoreReport struct {
	Refs       int      `json:"refs"`
	Manifests  int      `json:"manifests"`
	Packs      int      `json:"packs"`
	Bytes      int64    `json:"bytes"`
	Deleted    int      `json:"deleted"`
	FreedBytes int64    `json:"freed_bytes"`
	Problems   []string `json:"problems,omitempty"`
}

// Seeds lists the templates.
func (c *Client) Seeds(ctx context.Context) (Seeds, error) { return call[Seeds](ctx, c, get("/seeds")) }

// Verify checks everything in the store that is in use. Damage is in the report's Problems.
func (c *Client) Verify(ctx context.Context) (StoreReport, error) {
	return follow[StoreReport](ctx, c, io.Discard, post("/seeds/verify"))
}

// GC deletes from the store what nothing uses.
func (c *Client) GC(ctx context.Context) (StoreReport, error) {
	return follow[StoreReport](ctx, c, io.Discard, post("/seeds/gc"))
}
