package state_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/statetest"
	"torpor/internal/testenv"
	"torpor/state"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func create(t testing.TB, c *state.Catalog, name string) *app.Record {
	t.Helper()
	rec := &app.Record{ID: app.NewID(), Name: name, Node: "one", Fence: 1}
	check.OK(t, c.Create(t.Context(), rec))
	return rec
}

func update(t testing.TB, c *state.Catalog, id string, change func(*app.Record)) error {
	_, err := c.Update(t.Context(), id, func(rec *app.Record) error {
		change(rec)
		return nil
	})
	return err
}

func TestNamesDomainsAndPortsAreUniqueUntilRemoved(t *testing.T) {
	c := statetest.Catalog(t)
	shop, blog := create(t, c, "shop"), create(t, c, "blog")
	wishes := []func(*app.Record){
		func(r *app.Record) { r.Name = "shop" },
		func(r *app.Record) { r.Domains = []string{"shop.example"} },
		func(r *app.Record) { r.Ports = []app.TCPPort{{Listen: netip.MustParseAddrPort("127.0.0.1:5432")}} },
	}
	for i, wish := range wishes {
		check.OK(t, update(t, c, shop.ID, wish))
		if err := update(t, c, blog.ID, wish); !errors.Is(err, app.ErrExists) {
			t.Errorf("wish %d was granted twice: %v", i, err)
		}
	}
	check.OK(t, update(t, c, shop.ID, func(r *app.Record) { r.Removed = time.Now() }))
	if c.ByName("shop") != nil || c.ByDomain("shop.example") != nil || c.ByID(shop.ID) == nil {
		t.Error("a removed app should be found by its ID only")
	}
	for _, wish := range wishes {
		check.OK(t, update(t, c, blog.ID, wish))
	}
	if c.ByName("shop").ID != blog.ID || c.ByDomain("shop.example").ID != blog.ID || c.ByName("blog") != nil {
		t.Error("the indexes did not follow the change")
	}
}

func TestConcurrentUpdatesFromTwoNodesAreAllKeptAndSeenInOrder(t *testing.T) {
	url := statetest.Redis(t).URL()
	nodes := []*state.Catalog{statetest.Open(t, url, nil), statetest.Open(t, url, nil)}
	watcher := statetest.Open(t, url, nil)
	seen := make(chan uint64, 100)
	watcher.Watch(func(_, next *app.Record) { seen <- next.Fence })
	rec := create(t, nodes[0], "shop")
	var writers sync.WaitGroup
	for i := range 40 {
		writers.Go(func() {
			if err := update(t, nodes[i%2], rec.ID, func(r *app.Record) { r.Fence++ }); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	check.OK(t, watcher.CatchUp(t.Context()))
	if len(seen) != 41 {
		t.Fatalf("saw %d changes, want 41", len(seen))
	}
	for want := range uint64(41) {
		if got := <-seen; got != want+1 {
			t.Fatalf("saw fence %d, want %d", got, want+1)
		}
	}
}

func TestARefusedUpdateChangesNothing(t *testing.T) {
	c := statetest.Catalog(t)
	rec := create(t, c, "shop")
	check.OK(t, update(t, c, rec.ID, func(r *app.Record) { r.Domains = []string{"a.example"} }))
	refusal := errors.New("no")
	_, err := c.Update(t.Context(), rec.ID, func(r *app.Record) error {
		r.Domains[0] = "b.example"
		return refusal
	})
	if !errors.Is(err, refusal) || c.ByID(rec.ID).Domains[0] != "a.example" {
		t.Errorf("got %v and %v", err, c.ByID(rec.ID).Domains)
	}
}

func TestEventsAreOrderedBoundedAndPurged(t *testing.T) {
	c := statetest.Catalog(t)
	rec := create(t, c, "shop")
	for i := range 300 {
		c.AddEvent(rec.ID, app.Event{Kind: "wake", Message: fmt.Sprint(i)})
	}
	events, err := c.Events(t.Context(), rec.ID)
	check.OK(t, err)
	if len(events) != 200 || events[0].Message != "100" || events[199].Message != "299" {
		t.Errorf("got %d events, from %v", len(events), events[0])
	}
	check.OK(t, c.Purge(t.Context(), rec.ID))
	events, err = c.Events(t.Context(), rec.ID)
	check.OK(t, err)
	if len(events) != 0 || len(c.All()) != 0 {
		t.Errorf("%d events and %d apps are left", len(events), len(c.All()))
	}
}

func TestTokensAreHashedAndRevocable(t *testing.T) {
	c := statetest.Catalog(t)
	_, secret, err := c.CreateToken(t.Context(), "ci", "shop")
	check.OK(t, err)
	if token := c.Authenticate(secret); token == nil || token.PreviewsOf != "shop" {
		t.Fatalf("got %v", token)
	}
	for _, wrong := range []string{"", "_", secret + "x", secret[:len(secret)-1]} {
		if c.Authenticate(wrong) != nil {
			t.Errorf("%q was accepted", wrong)
		}
	}
	stored := c.Client().HVals(t.Context(), "torpor:entries").Val()
	if len(stored) != 1 || slices.ContainsFunc(stored, func(s string) bool { return strings.Contains(s, secret[len(secret)-20:]) }) {
		t.Errorf("Redis holds %q", stored)
	}
	if _, _, err := c.CreateToken(t.Context(), "ci", ""); !errors.Is(err, app.ErrExists) {
		t.Errorf("a second token of that name: %v", err)
	}
	check.OK(t, c.RevokeToken(t.Context(), "ci"))
	if c.Authenticate(secret) != nil || len(c.Tokens()) != 0 {
		t.Error("the token outlived its revocation")
	}
}
