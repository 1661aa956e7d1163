package state_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/statetest"
	"torpor/internal/testenv"
	"torpor/seeds"
	"torpor/state"
)

var quiet = slog.New(slog.DiscardHandler)

// faultyMirror is a mirror in a real store that can be made to fail.
type faultyMirror struct {
	state.StoreMirror
	down atomic.Bool
}

var errStoreDown = errors.New("the store is down")

func newMirror(t testing.TB) *faultyMirror {
	store, err := seeds.Open(t.Context(), seeds.Config{Location: t.TempDir(), CacheDir: t.TempDir(), Log: quiet})
	check.OK(t, err)
	t.Cleanup(func() { store.Close() })
	return &faultyMirror{StoreMirror: state.StoreMirror{Store: store}}
}

func (m *faultyMirror) Put(ctx context.Context, key string, revision uint64, data []byte, generations []string) error {
	if m.down.Load() {
		return errStoreDown
	}
	return m.StoreMirror.Put(ctx, key, revision, data, generations)
}

func (m *faultyMirror) All(ctx context.Context) ([][]byte, error) {
	if m.down.Load() {
		return nil, errStoreDown
	}
	return m.StoreMirror.All(ctx)
}

func TestAnEmptyRedisIsRebuiltFromTheStore(t *testing.T) {
	mirror := newMirror(t)
	before := statetest.Open(t, statetest.Redis(t).URL(), mirror)
	create(t, before, "shop")
	check.OK(t, before.Purge(t.Context(), create(t, before, "purged").ID))
	_, kept, err := before.CreateToken(t.Context(), "kept", "")
	check.OK(t, err)
	_, revoked, err := before.CreateToken(t.Context(), "revoked", "")
	check.OK(t, err)
	check.OK(t, before.RevokeToken(t.Context(), "revoked"))

	empty := statetest.Redis(t).URL()
	mirror.down.Store(true)
	if _, err := state.Open(t.Context(), state.Config{URL: empty, Mirror: mirror, Log: quiet}); !errors.Is(err, errStoreDown) {
		t.Fatalf("opened as if there were no apps: %v", err)
	}
	mirror.down.Store(false)
	after := statetest.Open(t, empty, mirror)
	if all := after.All(); len(all) != 1 || all[0].Name != "shop" || !all[0].Changed {
		t.Errorf("got %+v", all)
	}
	if after.Authenticate(kept) == nil || after.Authenticate(revoked) != nil {
		t.Error("the tokens are not as they were")
	}
	if err := after.Create(t.Context(), &app.Record{ID: app.NewID(), Name: "shop"}); !errors.Is(err, app.ErrExists) {
		t.Errorf("the name was free: %v", err)
	}
}

func TestTheMirrorKeepsGenerationsAndMakesUpForAnOutage(t *testing.T) {
	mirror := newMirror(t)
	generation, _, err := mirror.Store.Put(t.Context(), seeds.Image{Meta: []byte("seed")})
	check.OK(t, err)
	url := statetest.Redis(t).URL()
	crashed := statetest.Open(t, url, mirror)
	rec := create(t, crashed, "shop")
	mirror.down.Store(true)
	check.OK(t, update(t, crashed, rec.ID, func(r *app.Record) { r.Release.Generation = string(generation) }))
	check.OK(t, crashed.Close())

	mirror.down.Store(false)
	c := statetest.Open(t, url, mirror)
	check.OK(t, c.FlushMirror(t.Context()))
	ref, err := mirror.Store.Ref(t.Context(), "records/apps/"+rec.ID)
	check.OK(t, err)
	if !slices.Equal(ref.Keep, []seeds.ID{generation}) {
		t.Errorf("the ref keeps %v", ref.Keep)
	}
	check.OK(t, update(t, c, rec.ID, func(r *app.Record) { r.Changed = true }))
	check.OK(t, c.FlushMirror(t.Context()))
	if again, _ := mirror.Store.Ref(t.Context(), "records/apps/"+rec.ID); again.Version != ref.Version {
		t.Error("a change of Changed alone went to the store")
	}
}

// Three nodes write while Redis is emptied and its log cut, and must end up with every write.
func TestNodesAgreeWhateverRedisLoses(t *testing.T) {
	mirror, url := newMirror(t), statetest.Redis(t).URL()
	var nodes []*state.Catalog
	for range 3 {
		c := statetest.Open(t, url, mirror)
		c.Watch(func(old, next *app.Record) {
			if next == nil || old != nil && next.Fence < old.Fence {
				t.Errorf("%+v became %+v", old, next)
			}
		})
		nodes = append(nodes, c)
	}
	random, want := rand.New(rand.NewPCG(3, 4)), map[string]uint64{}
	for range 150 {
		c, name := nodes[random.IntN(len(nodes))], fmt.Sprint("app-", random.IntN(8))
		switch random.IntN(12) {
		case 0:
			check.OK(t, c.Client().FlushAll(t.Context()).Err())
		case 1:
			check.OK(t, c.Client().XTrimMaxLen(t.Context(), "torpor:log", 0).Err())
		default:
			if want[name]++; want[name] == 1 {
				check.OK(t, c.Create(t.Context(), &app.Record{ID: name, Name: name, Fence: 1}))
			} else {
				check.OK(t, update(t, c, name, func(r *app.Record) { r.Fence++ }))
			}
		}
	}
	for i, c := range append(nodes, statetest.Open(t, url, mirror)) {
		check.OK(t, c.CatchUp(t.Context()))
		got := map[string]uint64{}
		for _, rec := range c.All() {
			got[rec.Name] = rec.Fence
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("node %d has %v, want %v", i, got, want)
		}
	}
}

func TestAnIdleNodeRefillsAnEmptiedRedis(t *testing.T) {
	c := statetest.Catalog(t)
	create(t, c, "shop")
	check.OK(t, c.Client().FlushAll(t.Context()).Err())
	testenv.Eventually(t, "Redis has the app again", func() bool { return c.Client().HLen(t.Context(), "torpor:entries").Val() == 1 })
}

func TestTheFirstFormatIsReadAndANewerOneRefused(t *testing.T) {
	stored, err := os.ReadFile(filepath.Join("testdata", "entry-1.json"))
	check.OK(t, err)
	mirror := newMirror(t)
	check.OK(t, mirror.Put(t.Context(), "apps/k3v7q2m9x4b6n8c5", 1, stored, nil))
	rec := statetest.Open(t, statetest.Redis(t).URL(), mirror).ByDomain("shop.example")
	if rec == nil || rec.Release.Config.Memory != 256*app.MiB || rec.Release.Config.Idle.Pause != app.Duration(30*time.Second) {
		t.Errorf("got %+v", rec)
	}
	check.OK(t, mirror.Put(t.Context(), "apps/k3v7q2m9x4b6n8c5", 2, []byte(strings.Replace(string(stored), `"format":1`, `"format":2`, 1)), nil))
	_, err = state.Open(t.Context(), state.Config{URL: statetest.Redis(t).URL(), Mirror: mirror, Log: quiet})
	if err == nil || !strings.Contains(err.Error(), "newer Torpor") {
		t.Errorf("got %v", err)
	}
}
