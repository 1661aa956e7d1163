// Package seeds keeps immutable images of sparse files, and the refs that name them, in a
// directory or in S3, behind a bounded local cache. docs/store.md describes the formats.
package seeds

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"torpor/internal/wait"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrNotFound = errors.New("not in the store")
	ErrConflict = errors.New("another writer changed it first")
	ErrFenced   = errors.New("a newer owner has written it")
	ErrCorrupt  = errors.New("damaged data")
	ErrWrongKey = errors.New("the store was encrypted with another key: set TORPOR_SECRET_KEY to that one")
	ErrNewer    = errors.New("written by a newer Torpor: upgrade this one")
)

// formatVersion is carried by the store itself, by manifests, by refs and by the ledger.
const formatVersion = 1

// Config says where a store is. Zero limits take the defaults.
type Config struct {
	Location     string        // a directory, or s3://BUCKET/PREFIX
	CacheDir     string        // this node's own
	CacheBytes   int64         // default 10 GiB
	Key          [32]byte      // encrypts what goes to S3
	ReadDeadline time.Duration // how long a read waits for a failing store; default 2 minutes
	Grace        time.Duration // how long gc spares what no ref names, the same on every node; default 1 hour
	Log          *slog.Logger
}

// Store is safe for concurrent use, and any number of processes may open one location.
type Store struct {
	config    Config
	objects   objects
	vault     vault
	cache     *cache
	manifests *manifestCache
	known     *chunkIndex
	fetcher   *fetcher
	holds     *holds
	packers   chan struct{} // bounds the memory and the uploads of all Puts together

	life  context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// Open connects to a store, and initialises it if it is empty.
func Open(ctx context.Context, config Config) (*Store, error) {
	if config.Location == "" || config.CacheDir == "" {
		return nil, errors.New("a store needs a location and a cache directory")
	}
	config.CacheBytes = cmp.Or(config.CacheBytes, 10<<30)
	config.ReadDeadline = cmp.Or(config.ReadDeadline, 2*time.Minute)
	config.Grace = cmp.Or(config.Grace, time.Hour)
	config.Log = cmp.Or(config.Log, slog.Default())
	s := &Store{
		config:    config,
		manifests: newManifestCache(),
		known:     newChunkIndex(),
		fetcher:   newFetcher(),
		holds:     newHolds(),
		packers:   make(chan struct{}, maxPackers),
	}
	s.life, s.stop = context.WithCancel(context.Background())
	err := s.connect(ctx)
	if err == nil {
		s.cache, err = openCache(config.CacheDir, config.CacheBytes)
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("store %s: %w", config.Location, err)
	}
	s.tasks.Go(func() { every(s.life, commitInterval, s.cache.commit) })
	s.tasks.Go(func() { every(s.life, min(max(config.Grace/8, time.Second), time.Minute), s.renewHolds) })
	return s, nil
}

func (s *Store) connect(ctx context.Context) (err error) {
	switch {
	case !s.Remote() && strings.Contains(s.config.Location, "://"):
		return errors.New("give a directory, or s3://BUCKET/PREFIX")
	case !s.Remote():
		s.objects, err = openDirectory(s.config.Location)
	case s.config.Key == [32]byte{}:
		return errors.New("S3 needs an encryption key: set TORPOR_SECRET_KEY, the same on every node")
	default:
		s.vault = vault{key: s.config.Key[:]}
		if s.objects, err = openBucket(ctx, s.config.Location); err == nil {
			err = s.checkConditions(ctx)
		}
	}
	if err != nil {
		return err
	}
	return s.checkFormat(ctx)
}

// checkFormat compares the one object that is never encrypted with what this process would write.
func (s *Store) checkFormat(ctx context.Context) error {
	type format struct {
		Format   int
		KeyCheck []byte `json:",omitempty"`
	}
	ours := format{formatVersion, s.vault.derive("key check")}
	data, _, err := s.get(ctx, formatName)
	if errors.Is(err, ErrNotFound) {
		data, _ = json.Marshal(ours)
		if _, err = s.swap(ctx, formatName, data, ""); errors.Is(err, ErrConflict) {
			data, _, err = s.get(ctx, formatName)
		}
	}
	if err != nil {
		return err
	}
	var theirs format
	if err := decodeVersioned(formatName, data, &theirs); err != nil {
		return err
	}
	if !s.Remote() && theirs.KeyCheck != nil { // a directory that is a copy of a bucket
		s.vault = vault{key: s.config.Key[:]}
		ours.KeyCheck = s.vault.derive("key check")
	}
	if string(theirs.KeyCheck) != string(ours.KeyCheck) {
		return ErrWrongKey
	}
	return nil
}

// Close fails the reads that are waiting for the store, and makes the cache durable.
func (s *Store) Close() error {
	s.stop()
	s.tasks.Wait()
	s.fetcher.wait()
	s.cache.commit()
	s.objects.close()
	return nil
}

// Remote reports whether the store is in S3.
func (s *Store) Remote() bool { return strings.HasPrefix(s.config.Location, "s3://") }

// Evict drops about that many bytes from the cache, of what no Reader is using, and returns how many it did.
func (s *Store) Evict(bytes int64) int64 { return s.cache.evict(bytes, false) }

func every(ctx context.Context, interval time.Duration, do func()) {
	for wait.For(ctx, interval) == nil {
		do()
	}
}
