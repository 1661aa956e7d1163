package seeds

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/s3test"
	"torpor/internal/testenv"
)

func TestS3_HoldsNothingInTheClear(t *testing.T) {
	at, _ := behindProxy(t)
	s, secret := at.open(t), noise(1, blockSize)
	id, _, err := s.Put(t.Context(), Image{Files: []Source{whole(secret)}, Meta: secret})
	check.OK(t, err)
	_, err = at.open(t).SwapRef(t.Context(), "head", Ref{Manifest: id, Data: secret})
	check.OK(t, err)
	sum := s.localManifest(id).packs[0].chunks[0].sum
	stored, err := s.list(t.Context(), "")
	if err != nil || len(stored) < 5 {
		t.Fatalf("%v: %v", stored, err)
	}
	for _, o := range stored {
		if strings.HasSuffix(o.name, "/") {
			continue
		}
		data, _, err := s.get(t.Context(), o.name)
		check.OK(t, err)
		for _, clear := range [][]byte{secret[100:132], sum[:], []byte(id), []byte("Nonce")} {
			if bytes.Contains(data, clear) || strings.Contains(o.name, fmt.Sprintf("%.8x", sum)) {
				t.Errorf("%s reveals %q", o.name, clear)
			}
		}
	}
}

func TestS3_OpenSaysWhatIsWrong(t *testing.T) {
	at, proxy := behindProxy(t)
	at.open(t)
	refused := func(want string, change func(*Config)) {
		t.Helper()
		config := at.config(t)
		change(&config)
		if _, err := Open(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused("another key", func(c *Config) { c.Key[0]++ })
	refused("needs an encryption key", func(c *Config) { c.Key = [32]byte{} })
	for _, header := range []string{"If-Match", "If-None-Match"} {
		proxy.Inject(func(r *http.Request) s3test.Fault {
			if r.Header.Get(header) == "" {
				return s3test.None
			}
			return s3test.IgnoreConditions
		})
		refused("ignores conditional writes", func(*Config) {})
	}
	proxy.Inject(nil)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	refused("AWS_*", func(*Config) {})
}

func TestS3_ReadsOutlastFaults(t *testing.T) {
	at, proxy := behindProxy(t)
	content := noise(1, 600<<10)
	id := mustPut(t, at.open(t), whole(content))
	for _, fault := range []s3test.Fault{s3test.Fail, s3test.Deny, s3test.Drop, s3test.Stall, s3test.StallBody, s3test.Truncate, s3test.Alter, s3test.Empty} {
		s := at.open(t)
		s.objects.(*bucket).stall = 200 * time.Millisecond
		proxy.Reset()
		proxy.Inject(s3test.First(2, http.MethodGet, fault))
		_, err := s.Manifest(t.Context(), id)
		check.OK(t, err)
		proxy.Inject(s3test.First(2, http.MethodGet, fault))
		expect(t, s, id, content)
		if faults := proxy.Counts().Faults; faults != 4 {
			t.Errorf("fault %d was injected %d times", fault, faults)
		}
	}
}

func TestS3_PutOutlastsFaults(t *testing.T) {
	at, proxy := behindProxy(t)
	s := at.open(t)
	s.objects.(*bucket).stall = 200 * time.Millisecond
	for _, fault := range []s3test.Fault{s3test.Fail, s3test.Drop, s3test.Stall, s3test.LoseAnswer} {
		content := noise(uint64(fault), 100<<10)
		proxy.Inject(s3test.First(1, http.MethodPut, fault))
		id := mustPut(t, s, whole(content))
		expect(t, at.open(t), id, content)
	}
}

func TestS3_AnOutageEndsInAnErrorAtTheDeadlineOrClose(t *testing.T) {
	at, proxy := behindProxy(t)
	id := mustPut(t, at.open(t), whole(noise(1, 9000)))
	hurried := at.open(t)
	brief, patient := open(t, hurried, id), open(t, at.open(t), id)
	hurried.config.ReadDeadline = time.Second
	proxy.Inject(s3test.Always(s3test.Alter))
	_, err := brief.ReadAt(make([]byte, 1), 0)
	check.ErrorIs(t, err, context.DeadlineExceeded)
	if hurried.Cached(id) {
		t.Error("altered bytes entered the cache")
	}

	proxy.Reset()
	proxy.Inject(s3test.Always(s3test.Stall))
	result := make(chan error)
	go func() {
		_, err := patient.ReadAt(make([]byte, 1), 0)
		result <- err
	}()
	testenv.Eventually(t, "the read is waiting", func() bool { return patient.store.fetcher.demands.Load() > 0 })
	patient.Close()
	check.ErrorIs(t, <-result, context.Canceled)
}

func TestS3_ConditionalWritesKnowTheirOutcome(t *testing.T) {
	at, proxy := behindProxy(t)
	s, rival := at.open(t), at.open(t)
	var ref Ref
	for _, fault := range []s3test.Fault{s3test.LoseAnswer, s3test.LoseAnswer, s3test.Drop, s3test.Fail} {
		proxy.Inject(s3test.First(1, http.MethodPut, fault))
		version, err := s.SwapRef(t.Context(), "head", ref)
		check.OK(t, err)
		if ref, err = s.Ref(t.Context(), "head"); err != nil || ref.Version != version {
			t.Fatalf("fault %d: version %s, stored %s: %v", fault, version, ref.Version, err)
		}
	}
	proxy.Inject(s3test.First(1, http.MethodPut, s3test.Conflict))
	_, err := s.SwapRef(t.Context(), "head", ref)
	check.ErrorIs(t, err, ErrConflict)

	// A write is lost, and before its retry a new owner writes.
	hook(s, func(op, _ string) error {
		if op != "swap" || ref.Fence > 0 {
			return nil
		}
		ref.Fence++
		_, err := rival.SwapRef(t.Context(), "head", ref)
		return errors.Join(err, errors.New("no answer"))
	})
	_, err = s.SwapRef(t.Context(), "head", ref)
	check.ErrorIs(t, err, ErrFenced)
}

func TestS3_GCDistrustsDamagedListings(t *testing.T) {
	at, proxy := behindProxy(t)
	s := at.open(t, withoutGrace)
	point(t, s, "head", mustPut(t, s, whole(noise(1, 9000))))
	hook(s, func(string, string) error { return nil })
	for _, fault := range []s3test.Fault{s3test.Fail, s3test.Truncate, s3test.Empty} {
		s.config.ReadDeadline = 300 * time.Millisecond
		proxy.Inject(func(r *http.Request) s3test.Fault {
			if strings.HasSuffix(r.URL.Query().Get("prefix"), refDir) {
				return fault
			}
			return s3test.None
		})
		if report, err := s.GC(t.Context()); err == nil {
			t.Fatalf("fault %d: %+v", fault, report)
		}
	}
}

func TestS3_ConcurrentReadersShareAFetch(t *testing.T) {
	at, proxy := behindProxy(t)
	content := noise(1, 2<<20)
	id, s := mustPut(t, at.open(t), whole(content)), at.open(t)
	open(t, s, id)
	proxy.Reset()
	proxy.SetLatency(20 * time.Millisecond)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() { expect(t, s, id, content) })
	}
	group.Go(func() { check.OK(t, s.Prefetch(t.Context(), id)) })
	group.Wait()
	if counts := proxy.Counts(); counts.Down > 2<<20+4096 {
		t.Errorf("2 MiB cost %+v", counts)
	}
}

func TestS3_PrefetchBringsTheWorkingSetFirstInFewRequests(t *testing.T) {
	at, proxy := behindProxy(t)
	content := noise(1, 16<<20)
	src := whole(content)
	for off := int64(0); off < src.Size; off += 20 * blockSize {
		src.Hot = append(src.Hot, Extent{off, blockSize})
	}
	writer, s := at.open(t), at.open(t)
	id := mustPut(t, writer, Source{Name: "f", Size: src.Size, Base: mustPut(t, writer, src)}) // inherits Hot
	r := open(t, s, id)
	proxy.Reset()
	proxy.Inject(func(*http.Request) s3test.Fault {
		hot := s.localManifest(id).hotAmong(s.missing(s.localManifest(id)))
		if len(hot) == 0 {
			return s3test.Stall
		}
		return s3test.None
	})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- s.Prefetch(ctx, id) }()
	testenv.Eventually(t, "the rest is being fetched", func() bool { return proxy.Counts().Faults > 0 })
	block := make([]byte, blockSize)
	for _, e := range src.Hot {
		if !r.cachedBlock(block, e.Off) || !bytes.Equal(block, content[e.Off:e.end()]) {
			t.Fatalf("hot block at %d is not cached", e.Off)
		}
	}
	if counts := proxy.Counts(); counts.Down > 1<<20 {
		t.Errorf("the working set cost %+v", counts)
	}
	cancel()
	check.ErrorIs(t, <-done, context.Canceled)

	proxy.Inject(nil)
	s.Close()
	s = at.open(t)
	proxy.Reset()
	check.OK(t, s.Prefetch(t.Context(), id))
	check.OK(t, s.Prefetch(t.Context(), id))
	expect(t, s, id, content)
	if counts := proxy.Counts(); counts.Requests > 9 || !s.Cached(id) {
		t.Errorf("16 MiB cost %+v", counts)
	}
}
