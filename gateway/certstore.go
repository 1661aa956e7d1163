package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"

	"torpor/seeds"
)

const (
	certFiles  = "certs/files/"
	certLocks  = "certs/locks/"
	certFormat = 1
	// A lock whose holder has not touched it for lockLife is free.
	lockLife, lockTouch, lockPoll = time.Minute, 10 * time.Second, 250 * time.Millisecond
)

// certStore keeps certmagic's keys, certificates, challenges and locks as refs, so that nodes
// share them and any node can answer a challenge.
type certStore struct {
	store *seeds.Store
	mu    sync.Mutex
	held  map[string]func() // ends the hold on a lock
}

type certEntry struct {
	Format   int       `json:"format"`
	Modified time.Time `json:"modified"`
	Value    []byte    `json:"value,omitempty"`
}

func newCertStore(store *seeds.Store) *certStore {
	return &certStore{store: store, held: map[string]func(){}}
}

func parseCertEntry(data []byte) (entry certEntry, err error) {
	if err = json.Unmarshal(data, &entry); err == nil && entry.Format != certFormat {
		err = errors.New("the certificates were stored by a newer Torpor: upgrade this one")
	}
	return entry, err
}

func (s *certStore) read(ctx context.Context, name string) (entry certEntry, version string, err error) {
	ref, err := s.store.Ref(ctx, name)
	if errors.Is(err, seeds.ErrNotFound) {
		return entry, "", fs.ErrNotExist
	} else if err != nil {
		return entry, "", err
	}
	entry, err = parseCertEntry(ref.Data)
	return entry, ref.Version, err
}

func (s *certStore) swap(ctx context.Context, name, version string, modified time.Time, value []byte) (string, error) {
	data, _ := json.Marshal(certEntry{Format: certFormat, Modified: modified, Value: value}) // cannot fail for this type
	return s.store.SwapRef(ctx, name, seeds.Ref{Data: data, Version: version})
}

func (s *certStore) Store(ctx context.Context, key string, value []byte) error {
	name := certFiles + key
	for {
		_, version, err := s.read(ctx, name)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			_, err = s.swap(ctx, name, version, time.Now(), value)
		}
		if !errors.Is(err, seeds.ErrConflict) {
			return err
		}
	}
}

func (s *certStore) Load(ctx context.Context, key string) ([]byte, error) {
	entry, _, err := s.read(ctx, certFiles+key)
	return entry.Value, err
}

func (s *certStore) Stat(ctx context.Context, key string) (certmagic.KeyInfo, error) {
	entry, _, err := s.read(ctx, certFiles+key)
	return certmagic.KeyInfo{Key: key, Modified: entry.Modified, Size: int64(len(entry.Value)), IsTerminal: true}, err
}

func (s *certStore) Exists(ctx context.Context, key string) bool {
	_, err := s.Stat(ctx, key)
	return err == nil
}

func (s *certStore) Delete(ctx context.Context, key string) error {
	below, err := s.List(ctx, key, true)
	if err != nil {
		return err
	}
	for _, key := range append(below, key) {
		if err := s.store.DeleteRef(ctx, certFiles+key); err != nil {
			return err
		}
	}
	return nil
}

func (s *certStore) List(ctx context.Context, dir string, recursive bool) (keys []string, err error) {
	prefix := path.Join(certFiles, dir) + "/"
	names, err := s.store.Refs(ctx, prefix)
	for _, name := range names {
		key := strings.TrimPrefix(name, prefix)
		if !recursive {
			key, _, _ = strings.Cut(key, "/")
		}
		keys = append(keys, path.Join(dir, key))
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}

func (s *certStore) Lock(ctx context.Context, key string) error {
	name := certLocks + key
	for {
		entry, version, err := s.read(ctx, name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if time.Since(entry.Modified) > lockLife {
			if version, err = s.swap(ctx, name, version, time.Now(), nil); err == nil {
				s.hold(name, version)
				return nil
			} else if !errors.Is(err, seeds.ErrConflict) {
				return err
			}
		}
		select {
		case <-time.After(lockPoll):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// hold touches a lock until Unlock. Every write names the version, so a lock that was lost
// meanwhile is not taken back or freed.
func (s *certStore) hold(name, version string) {
	stop := make(chan struct{})
	var toucher sync.WaitGroup
	touch := func(at time.Time) {
		ctx, cancel := context.WithTimeout(context.Background(), lockTouch)
		defer cancel()
		if next, err := s.swap(ctx, name, version, at, nil); err == nil {
			version = next
		}
	}
	toucher.Go(func() {
		for {
			select {
			case <-time.After(lockTouch):
				touch(time.Now())
			case <-stop:
				touch(time.Time{})
				return
			}
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[name] = func() {
		close(stop)
		toucher.Wait()
	}
}

func (s *certStore) Unlock(_ context.Context, key string) error {
	name := certLocks + key
	s.mu.Lock()
	release := s.held[name]
	delete(s.held, name)
	s.mu.Unlock()
	if release == nil {
		return fmt.Errorf("the lock %s is not held", key)
	}
	release()
	return nil
}
