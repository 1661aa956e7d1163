// Package state keeps app records, events and tokens in Redis, and a copy of them in memory.
package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"torpor/app"
)

// Config says where a Catalog is kept.
type Config struct {
	// URL is redis://, rediss://, unix://, or redis+sentinel://HOST:PORT,HOST:PORT/MASTER.
	URL    string
	Mirror Mirror // optional
	Log    *slog.Logger
}

// Catalog holds every record in memory and keeps it current from Redis. Reads never touch
// Redis, and work while it is down.
type Catalog struct {
	redis  *redis.Client
	mirror Mirror
	log    *slog.Logger
	events eventQueue
	stop   context.CancelFunc
	tasks  sync.WaitGroup

	// following is held while changes are read from Redis and applied, so that they are
	// applied in order. It is a channel so that a caller can give up waiting.
	following chan struct{}
	position  string // the last change applied; guarded by following

	applying sync.Mutex // held through a change and its watchers; guards watchers
	watchers []func(old, new *app.Record)

	mu       sync.RWMutex // guards the maps
	entries  map[string]entry
	byName   map[string]*app.Record
	byDomain map[string]*app.Record
}

// Open loads the catalog. If Redis is empty, it is first rebuilt from the mirror.
func Open(ctx context.Context, cfg Config) (*Catalog, error) {
	client, err := connect(cfg.URL)
	if err != nil {
		return nil, err
	}
	c := &Catalog{
		redis:     client,
		mirror:    cfg.Mirror,
		log:       cmp.Or(cfg.Log, slog.Default()),
		events:    eventQueue{added: make(chan struct{}, 1)},
		following: make(chan struct{}, 1),
		entries:   map[string]entry{},
		byName:    map[string]*app.Record{},
		byDomain:  map[string]*app.Record{},
	}
	if err := c.resync(ctx); err != nil {
		client.Close()
		return nil, err
	}
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.tasks.Go(func() { c.follow(ctx) })
	c.tasks.Go(func() { c.sendEvents(ctx) })
	c.tasks.Go(func() { c.maintain(ctx) })
	return c, nil
}

// Close stores the events that are still queued, and disconnects.
func (c *Catalog) Close() error {
	c.stop()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := errors.Join(c.flushEvents(ctx), c.redis.Close())
	c.tasks.Wait()
	return err
}

// Client is the connection to Redis.
func (c *Catalog) Client() redis.UniversalClient { return c.redis }

// Ping says whether Redis answers.
func (c *Catalog) Ping(ctx context.Context) error { return unavailable(c.redis.Ping(ctx).Err()) }

// ByID returns an app, removed or not, or nil.
func (c *Catalog) ByID(id string) *app.Record { return c.entry(recordKey(id)).Record }

// ByName returns the app that has the name now, or nil.
func (c *Catalog) ByName(name string) *app.Record {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byName[name]
}

// ByDomain returns the app that has the custom domain, or nil.
func (c *Catalog) ByDomain(host string) *app.Record {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byDomain[host]
}

// All returns every app, removed ones too, in no order.
func (c *Catalog) All() []*app.Record {
	c.mu.RLock()
	defer c.mu.RUnlock()
	all := make([]*app.Record, 0, len(c.entries))
	for _, e := range c.entries {
		if e.Record != nil {
			all = append(all, e.Record)
		}
	}
	return all
}

// Watch has fn called after each change, local or remote, in order. Old is nil for a new app
// and new for a purged one. Fn may read the catalog, and must not block or write to it.
func (c *Catalog) Watch(fn func(old, new *app.Record)) {
	c.applying.Lock()
	defer c.applying.Unlock()
	c.watchers = append(c.watchers, fn)
}

// Create adds an app. The error is app.ErrExists if its ID, name, a domain or a port is taken.
func (c *Catalog) Create(ctx context.Context, rec *app.Record) error {
	_, err := c.change(ctx, recordKey(rec.ID), func(e *entry) error {
		if e.Record != nil {
			return app.Mark(app.ErrExists, fmt.Errorf("an app with the ID %s exists already", rec.ID))
		}
		e.Record = rec
		return nil
	})
	return err
}

// Update applies change to a copy of the record and stores the result. If another writer got
// there first, change is called again with the newer record.
func (c *Catalog) Update(ctx context.Context, id string, change func(*app.Record) error) (*app.Record, error) {
	e, err := c.change(ctx, recordKey(id), editRecord(id, change))
	return e.Record, err
}

func editRecord(id string, change func(*app.Record) error) func(*entry) error {
	return func(e *entry) error {
		if e.Record == nil {
			return app.Mark(app.ErrNotFound, fmt.Errorf("there is no app with the ID %s", id))
		}
		return change(e.Record)
	}
}

// Purge forgets an app and its events for good.
func (c *Catalog) Purge(ctx context.Context, id string) error {
	_, err := c.change(ctx, recordKey(id), func(e *entry) error {
		e.Record = nil
		return nil
	})
	if err != nil {
		return err
	}
	return c.dropEvents(ctx, id)
}

func (c *Catalog) entry(key string) entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[key]
}

// selectEntries returns the entries that match, oldest first.
func (c *Catalog) selectEntries(match func(entry) bool) []entry {
	c.mu.RLock()
	var found []entry
	for _, e := range c.entries {
		if match(e) {
			found = append(found, e)
		}
	}
	c.mu.RUnlock()
	slices.SortFunc(found, byRev)
	return found
}

func byRev(a, b entry) int { return cmp.Compare(a.Rev, b.Rev) }

// apply takes e into memory, unless memory has that version or a later one.
func (c *Catalog) apply(e entry) {
	c.applying.Lock()
	defer c.applying.Unlock()
	old := c.entry(e.Key)
	if e.Rev <= old.Rev {
		return
	}
	e.Claims = nil
	c.mu.Lock()
	c.entries[e.Key] = e
	c.reindex(old.Record, e.Record)
	c.mu.Unlock()
	if old.Record != nil || e.Record != nil {
		for _, watcher := range c.watchers {
			watcher(old.Record, e.Record)
		}
	}
}

func (c *Catalog) reindex(old, next *app.Record) {
	if live(old) {
		if c.byName[old.Name] == old {
			delete(c.byName, old.Name)
		}
		for _, domain := range old.Domains {
			if c.byDomain[domain] == old {
				delete(c.byDomain, domain)
			}
		}
	}
	if live(next) {
		c.byName[next.Name] = next
		for _, domain := range next.Domains {
			c.byDomain[domain] = next
		}
	}
}
