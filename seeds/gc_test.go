package seeds

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/wait"
)

// hooked calls before ahead of each operation, which it may fail.
type hooked struct {
	objects
	before func(op, name string) error
}

func (h hooked) get(ctx context.Context, name string) ([]byte, string, error) {
	if err := h.before("get", name); err != nil {
		return nil, "", err
	}
	return h.objects.get(ctx, name)
}

func (h hooked) list(ctx context.Context, prefix string) ([]object, error) {
	if err := h.before("list", prefix); err != nil {
		return nil, err
	}
	return h.objects.list(ctx, prefix)
}

func (h hooked) swap(ctx context.Context, name string, data []byte, version string) (string, error) {
	if err := h.before("swap", name); err != nil {
		return "", err
	}
	return h.objects.swap(ctx, name, data, version)
}

func (h hooked) put(ctx context.Context, name string, data []byte) error {
	if err := h.before("put", name); err != nil {
		return err
	}
	return h.objects.put(ctx, name, data)
}

func (h hooked) remove(ctx context.Context, name string) error {
	if err := h.before("remove", name); err != nil {
		return err
	}
	return h.objects.remove(ctx, name)
}

// hook stops the store's timers, so that only the test's own calls reach before.
func hook(s *Store, before func(op, name string) error) {
	s.stop()
	s.tasks.Wait()
	s.life, s.stop = context.WithCancel(context.Background())
	s.objects = hooked{s.objects, before}
}

// age makes a directory's objects older than the grace period, for the nodes too.
func age(t *testing.T, at place, nodes ...*Store) {
	files, err := filepath.Glob(string(at) + "/*/*")
	check.OK(t, err)
	for _, name := range files {
		check.OK(t, os.Chtimes(name, time.Time{}, time.Now().Add(-2*time.Hour)))
	}
	for _, s := range nodes {
		s.holds.mu.Lock()
		clear(s.holds.since)
		s.holds.mu.Unlock()
	}
}

func TestGC_DeletesOnlyWhatNothingReaches(t *testing.T) {
	onEachStore(t, func(t *testing.T, at place) {
		s := at.open(t, withoutGrace)
		var ids []ID
		for seed := range uint64(5) {
			ids = append(ids, mustPut(t, s, whole(noise(seed, 1<<20))))
		}
		base, keptByManifest, keptByRef, reading, garbage := ids[0], ids[1], ids[2], ids[3], ids[4]
		src, content := scatter(base, noise(0, 1<<20), 3, 1)
		head, _, err := s.Put(t.Context(), Image{Files: []Source{src}, Keep: []ID{keptByManifest}})
		check.OK(t, err)
		point(t, s, "head", head, keptByRef)
		r := open(t, s, reading)
		if report := collect(t, at.open(t)); report.Deleted > 0 {
			t.Fatalf("deleted within the grace period: %+v", report)
		}
		if report := collect(t, s); report.Deleted != 3 || report.FreedBytes < 1<<20 {
			t.Errorf("want two manifests and a pack deleted: %+v", report)
		}
		other := at.open(t)
		expect(t, other, head, content)
		for seed := 1; seed < 4; seed++ {
			expect(t, other, ids[seed], noise(uint64(seed), 1<<20))
		}
		for _, id := range []ID{base, garbage} {
			_, err := s.Manifest(t.Context(), id)
			check.ErrorIs(t, err, ErrNotFound)
		}
		r.Close()
		check.OK(t, s.DeleteRef(t.Context(), "head"))
		collect(t, s)
		if usage, err := s.Usage(t.Context()); err != nil || usage.StoredBytes > 0 || usage.CacheBytes > 0 {
			t.Errorf("with no refs: %+v, %v", usage, err)
		}
	})
}

// Another node reuses old garbage before each of gc's operations in turn.
func TestGC_RacesWithReuseAtEveryStep(t *testing.T) {
	content := noise(1, 300<<10)
	reuses := map[string]func(s *Store, old ID) (ID, error){
		"ref": func(_ *Store, old ID) (ID, error) { return old, nil },
		"base": func(s *Store, old ID) (ID, error) {
			id, _, err := s.Put(t.Context(), Image{Files: []Source{{Name: "f", Size: int64(len(content)), Base: old}}})
			return id, err
		},
		"same content": func(s *Store, _ ID) (ID, error) {
			id, _, err := s.Put(t.Context(), Image{Files: []Source{whole(content)}})
			if err != nil {
				t.Errorf("a Put that has the data must store it again: %v", err)
			}
			return id, err
		},
	}
	for name, reuse := range reuses {
		t.Run(name, func(t *testing.T) {
			rescues, losses := 0, 0
			for step, raced := 0, true; raced; step++ {
				at := inDirectory(t)
				writer, collector := at.open(t), at.open(t)
				old := mustPut(t, writer, whole(content))
				age(t, at, writer)
				var mu sync.Mutex
				var id ID
				var err error
				ops := 0
				hook(collector, func(string, string) error {
					mu.Lock()
					defer mu.Unlock()
					if ops++; ops == step+1 {
						if id, err = reuse(writer, old); err == nil {
							_, err = writer.SwapRef(t.Context(), "head", Ref{Manifest: id})
						}
					}
					return nil
				})
				if deleted := collect(t, collector).Deleted; deleted == 0 {
					rescues++
				} else {
					losses++
				}
				if raced = ops > step; raced && err == nil {
					expect(t, at.open(t), id, content)
				} else if raced {
					check.ErrorIs(t, err, ErrNotFound)
				}
			}
			if rescues < 3 || losses < 3 {
				t.Errorf("the writer came first %d times and last %d times: both orders must be tried", rescues, losses)
			}
		})
	}
}

func TestPut_FailsIfItOutlastedItsPacks(t *testing.T) {
	at := inDirectory(t)
	writer, collector := at.open(t), at.open(t)
	hook(writer, func(op, name string) error {
		if op == "put" && strings.HasPrefix(name, manifestDir) {
			age(t, at, writer)
			collect(t, collector)
		}
		return nil
	})
	_, _, err := writer.Put(t.Context(), Image{Files: []Source{whole(noise(1, 9000))}})
	check.ErrorIs(t, err, ErrNotFound)
}

func TestGC_SparesWhatAnotherNodeIsReading(t *testing.T) {
	at, content := inDirectory(t), noise(1, 9000)
	id := mustPut(t, at.open(t), whole(content))
	age(t, at)
	reader := at.open(t, withoutGrace) // so that it renews every second
	open(t, reader, id)
	testenv.Eventually(t, "the Reader is pinned", func() bool {
		l, _, err := reader.readLedger(t.Context())
		return err == nil && len(l.Pins) == 1
	})
	collect(t, at.open(t))
	expect(t, reader, id, content)
}

func TestGC_DeletesNothingWithoutEvidence(t *testing.T) {
	fail := func(op, prefix string) func(*testing.T, *Store, ID) {
		return func(_ *testing.T, s *Store, _ ID) {
			hook(s, func(o, name string) error {
				if o == op && strings.HasPrefix(name, prefix) {
					return errors.New("injected")
				}
				return nil
			})
		}
	}
	for name, harm := range map[string]func(*testing.T, *Store, ID){
		"refs cannot be listed":      fail("list", refDir),
		"manifests cannot be listed": fail("list", manifestDir),
		"a ref cannot be read":       fail("get", refDir),
		"a manifest cannot be read":  fail("get", manifestDir),
		"the ledger cannot be saved": fail("swap", ledgerName),
		"a manifest is missing":      func(t *testing.T, s *Store, id ID) { check.OK(t, s.remove(t.Context(), id.name())) },
		"the refs are missing":       func(t *testing.T, s *Store, _ ID) { check.OK(t, os.RemoveAll(s.config.Location+"/refs")) },
		"a ref is empty":             func(t *testing.T, s *Store, _ ID) { check.OK(t, s.objects.put(t.Context(), "refs/head.ref", nil)) },
		"a ref was renamed": func(t *testing.T, s *Store, _ ID) {
			check.OK(t, os.Rename(s.config.Location+"/refs/head.ref", s.config.Location+"/refs/head.old"))
		},
		"a listed ref is never there": func(_ *testing.T, s *Store, _ ID) {
			hook(s, func(_, name string) error {
				if name == "refs/head.ref" {
					return ErrNotFound
				}
				return nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			at := inDirectory(t)
			writer, s := at.open(t), at.open(t, withoutGrace)
			id := mustPut(t, writer, whole(noise(1, 9000)))
			point(t, writer, "head", id)
			mustPut(t, writer, whole(noise(2, 9000)))
			harm(t, s, id)
			_, err := s.GC(t.Context())
			if usage, _ := writer.Usage(t.Context()); err == nil || usage.Packs != 2 {
				t.Errorf("%d packs are left: %v", usage.Packs, err)
			}
		})
	}
}

func TestGC_FinishesWhatAnInterruptedOneDoomed(t *testing.T) {
	at := inDirectory(t)
	s, interrupted := at.open(t), at.open(t)
	id := mustPut(t, s, whole(noise(1, 9000)))
	age(t, at, s)
	_, dead, err := interrupted.condemn(t.Context())
	check.OK(t, err)
	_, err = s.SwapRef(t.Context(), "head", Ref{Manifest: id})
	check.ErrorIs(t, err, ErrNotFound)
	if report := collect(t, s); report.Deleted != 2 || len(dead) != 2 {
		t.Errorf("%+v", report)
	}
}

func TestGC_RunsBesideWritersOnOtherNodes(t *testing.T) {
	onEachStore(t, func(t *testing.T, at place) {
		ctx, stop := context.WithCancel(t.Context())
		var collectors, writers sync.WaitGroup
		for range 2 {
			s := at.open(t)
			collectors.Go(func() {
				for wait.For(ctx, 5*time.Millisecond) == nil {
					if _, err := s.GC(ctx); err != nil && ctx.Err() == nil {
						t.Error(err)
					}
				}
			})
		}
		s := at.open(t)
		for w := range uint64(3) {
			writers.Go(func() {
				for step := range uint64(8) {
					s.holds.mu.Lock()
					clear(s.holds.since) // so that writers contend with gc for the ledger
					s.holds.mu.Unlock()
					id, _, err := s.Put(ctx, Image{Files: []Source{whole(noise(w+step, 100<<10))}})
					if err == nil {
						_, err = s.SwapRef(ctx, fmt.Sprint(w, "/", step), Ref{Manifest: id})
					}
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		stop()
		collectors.Wait()
		if report, err := s.Verify(t.Context()); err != nil || report.Refs != 24 {
			t.Errorf("%+v: %v", report, err)
		}
	})
}
