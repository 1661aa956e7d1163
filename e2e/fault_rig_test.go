package e2e

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/s3test"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

// The rig's apps. Two have journals, and the third is asleep whenever a fault strikes.
const (
	onVolume = "on-volume"
	onRoot   = "on-root"
	sleeper  = "sleeper"

	neverIdle  = "[idle]\npause = \"never\"\nhibernate = \"never\"\narchive = \"never\"\n"
	dataVolume = "[[volumes]]\nname = \"data\"\npath = \"/data\"\nsize = \"64MiB\"\n"
)

// faultRig is a server to which faults happen. What is done, to which app and at which point,
// follows from the seed; only how far concurrent work has got does not.
type faultRig struct {
	t        *testing.T
	s        *torportest.Server
	api      *client.Client
	disk     smallDisk
	store    *s3test.Proxy // nil with a directory
	template string        // of onVolume
	journals []*journal
	rng      *rand.Rand
	*pointWatch

	round, sleeperCount, atPoints int
	restart, damage               bool // asked for by this round's fault
}

func newFaultRig(t *testing.T, seed uint64, rounds int, store *s3test.Proxy) *faultRig {
	r := &faultRig{
		t: t, store: store, rng: rand.New(rand.NewPCG(seed, 0)),
		disk:     newSmallDisk(t, 2*app.GiB+app.Size(rounds)*48*app.MiB),
		template: torportest.Template(t, neverIdle+dataVolume),
		journals: []*journal{{app: onVolume, path: "/files/data/journal"}, {app: onRoot, path: "/files/app/journal"}},
	}
	r.s = torportest.New(t)
	r.s.Data, r.pointWatch = r.disk.path("data"), watchPoints(t, r.s)
	t.Cleanup(func() { r.disk.free(t) })
	if store != nil {
		r.s.Env = append(append(r.s.Env, store.Env()...), "TORPOR_STORE="+s3test.Location(), "TORPOR_SECRET_KEY="+strings.Repeat("5e", 32))
	}
	r.s.Start()
	r.api = r.s.Client()
	r.s.Deploy(onRoot, torportest.Template(t, neverIdle))
	r.s.Run("create", sleeper, "--from", onRoot)
	r.s.Deploy(onVolume, r.template)
	return r
}

func (r *faultRig) forkName() string { return fmt.Sprint("fork-", r.round) }

// run goes through the kinds of fault, and through the actions, in shuffled passes.
func (r *faultRig) run(rounds int, kinds []faultKind) {
	actions := faultActions()
	for r.round = 0; r.round < rounds; r.round++ {
		r.play(deal(r, kinds), deal(r, actions))
	}
	r.checkAtRest()
	r.t.Logf("%d faults, %d of them at labelled points; %d records acknowledged, none lost or doubled",
		rounds, r.atPoints, len(r.journals[0].acked)+len(r.journals[1].acked))
}

func deal[T any](r *faultRig, deck []T) T {
	if r.round%len(deck) == 0 {
		r.rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	}
	return deck[r.round%len(deck)]
}

func (r *faultRig) play(fault faultKind, action faultAction) {
	r.rng.Shuffle(2, func(i, j int) { r.journals[i], r.journals[j] = r.journals[j], r.journals[i] })
	victim, written := r.journals[0], r.journals[:1+r.rng.IntN(3)/2]
	point, delay, how := action.points[r.rng.IntN(len(action.points))], time.Duration(0), r.rng.IntN(1<<20)
	if r.rng.IntN(3) == 0 {
		point, delay = "", time.Duration(1+r.rng.IntN(400))*time.Millisecond
	}
	r.t.Logf("%d: %s, in %s of %s, at %q + %s", r.round, fault.name, action.name, victim.app, point, delay)

	r.checkSleeper()
	for _, j := range written {
		r.revive(j)
	}
	began, count, before := time.Now(), r.count(victim.app), slices.Clone(victim.acked)
	stop, acted := make(chan struct{}), make(chan struct{})
	var writers errgroup.Group
	for _, j := range written {
		writers.Go(func() error { return j.writeUntil(r.s, stop) })
	}
	var failure error
	r.arm(point)
	go func() { failure = action.run(r, victim.app); close(acted) }()
	r.strike(fault, delay, acted)
	close(stop)
	if err := writers.Wait(); err != nil && !fault.losesVisits {
		r.t.Fatalf("a request failed: %v", err)
	}

	if r.restart {
		r.s.Start()
	}
	if r.damage {
		r.damageSnapshot(victim.app, how)
	}
	r.restart, r.damage = false, false
	for _, j := range written {
		r.revive(j)
	}
	if r.count(victim.app) != count+1 {
		if !fault.losesMemory && !action.boots {
			r.t.Fatalf("%s has lost its memory:\n%s", victim.app, r.s.Run("events", victim.app))
		}
		r.awaitExplanation(victim.app, began)
	}
	if action.name == "fork" {
		r.checkFork(victim.path, before, failure)
	}
}

// strike does the fault at the armed point, or else after the delay or the action, and heals it.
func (r *faultRig) strike(fault faultKind, delay time.Duration, acted <-chan struct{}) {
	var waiting net.Conn
	var timer <-chan time.Time
	if delay > 0 {
		timer = time.After(delay)
	}
	select {
	case waiting = <-r.reached:
	case <-timer:
	case <-acted:
	}
	if r.armed.Swap(nil) == nil && waiting == nil {
		waiting = <-r.reached
	}
	fault.strike(r)
	if waiting != nil {
		r.atPoints++
		waiting.Close()
	}
	select {
	case <-acted:
		time.Sleep(fault.lasts / 4) // the writers meet it too
	case <-time.After(fault.lasts):
	}
	if fault.heal != nil {
		fault.heal(r)
	}
	<-acted
}

// revive waits until an app takes a record again, and checks its journal.
func (r *faultRig) revive(j *journal) {
	r.t.Helper()
	var said string
	testenv.Eventually(r.t, j.app+" takes a record", func() bool {
		_, err := r.api.Wake(r.t.Context(), j.app) // unlike a request, it does not wait out a back-off
		if err == nil {
			err = j.write(r.s)
		}
		if err != nil && said == "" {
			said = err.Error()
			r.t.Log("  ", said)
		}
		return err == nil
	})
	j.check(r.t, r.s)
}

// count is the app's counter, which only its memory holds.
func (r *faultRig) count(name string) int {
	r.t.Helper()
	n, err := strconv.Atoi(r.s.Get(name, "/").Body)
	check.OK(r.t, err)
	return n
}

func (r *faultRig) checkSleeper() {
	r.t.Helper()
	r.sleeperCount++
	r.s.Expect(sleeper, "/", strconv.Itoa(r.sleeperCount))
	sleepTo(r.t, r.s, sleeper, []app.State{app.Paused, app.Hibernated}[r.rng.IntN(2)])
}

func (r *faultRig) awaitExplanation(name string, since time.Time) {
	r.t.Helper()
	testenv.Eventually(r.t, "an event says why "+name+" has new memory", func() bool {
		events, _ := r.api.Events(r.t.Context(), name) // Redis may still be starting
		return slices.ContainsFunc(events, func(e app.Event) bool {
			return e.Time.After(since) && (e.Kind == "snapshot-unusable" || e.Kind == "release")
		})
	})
}

// checkFork allows a fork that failed to exist all the same, if it is whole.
func (r *faultRig) checkFork(path string, acked []int, failure error) {
	r.t.Helper()
	name := r.forkName()
	if status, err := r.api.Status(r.t.Context(), name); failure != nil && (err != nil || status.Generation == "") {
		return
	}
	checkRecords(r.t, name, r.s.Get(name, path).Body, acked)
	testenv.Eventually(r.t, name+" is removed", func() bool {
		_, err := r.api.Remove(r.t.Context(), name)
		return err == nil
	})
}

// checkAtRest sends every app through the store, and looks for files that nothing names. Leaked
// processes, mounts and cgroups are found when the server stops.
func (r *faultRig) checkAtRest() {
	r.checkSleeper()
	for _, j := range r.journals {
		r.revive(j)
		sleepTo(r.t, r.s, j.app, app.Archived)
	}
	r.s.Run("seeds", "gc")
	r.s.Run("seeds", "verify")
	for _, j := range r.journals {
		j.check(r.t, r.s)
	}
	var strays []string
	defer func() {
		if len(strays) > 0 {
			r.t.Log("left are", strays)
		}
	}()
	testenv.Eventually(r.t, "a ledger names every image", func() bool {
		strays = r.strayImages()
		return len(strays) == 0
	})
}

func (r *faultRig) strayImages() (strays []string) {
	for _, top := range []string{"apps", "volumes", "scratch"} {
		images, _ := filepath.Glob(filepath.Join(r.s.Data, top, "*", "*"))
		for _, image := range images {
			ledger, _ := os.ReadFile(filepath.Join(r.s.Data, "apps", filepath.Base(filepath.Dir(image)), "ledger.json"))
			if name := filepath.Base(image); name != "ledger.json" && !strings.Contains(string(ledger), name) {
				strays = append(strays, image)
			}
		}
	}
	return strays
}
