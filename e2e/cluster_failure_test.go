package e2e

import (
	"crypto/rand"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/s3test"
	"torpor/internal/statetest"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

func waitsFor(t *testing.T, n *clusterNode, name, cause string) {
	t.Helper()
	check.Equal(t, "the status of an app that waits", n.Do(http.MethodGet, name, "/", "").Status, http.StatusServiceUnavailable)
	if s := n.Status(name); s.State != app.Failed || !strings.Contains(s.Error, cause) || !strings.Contains(s.Error, "torpor restore") {
		t.Errorf("%s is %s, with the error %q", name, s.State, s.Error)
	}
}

func clusterSurvivesAKill(t *testing.T, c *clusterRig, saved string) {
	owner, second, third := c.around(t, saved)
	waiting, rewound := saved+"-waiting", saved+"-rewound"
	owner.Expect(saved, "/", "1")
	owner.Run("fork", saved, waiting)
	owner.Run("fork", saved, rewound)
	owner.Run("sleep", saved)
	owner.Put(waiting, "/files/kept", "only here")
	checkpoint := torportest.JSON[app.Checkpoint](owner.Server, "checkpoint", rewound)
	owner.Expect(rewound, "/", "2")
	catalog := statetest.Open(t, "redis://"+clusterRedis, nil)
	testenv.Eventually(t, "what is at rest is in the store", func() bool {
		stored, _ := second.Client().Checkpoints(t.Context(), rewound)
		return !catalog.ByName(saved).Changed && len(stored) == 1 && stored[0].Durable
	})

	owner.Kill()
	check.Equal(t, "the wake on another node", second.Expect(saved, "/", "2").Wake(), "archived")
	check.Equal(t, "the events of lost state", len(eventsOf(third.Server, saved, "state-lost")), 0)
	waitsFor(t, third, waiting, "only on the node "+owner.name)
	check.Equal(t, "the dead node", nodeStates(second)[owner.name], client.NodeDown)
	third.Refuse("which is down", "restart", waiting)
	third.Refuse("no checkpoint", "restore", rewound, "mistyped")
	waitsFor(t, second, rewound, "which is down")
	second.Run("restore", rewound, checkpoint.ID)
	third.Expect(rewound, "/", "2")
	check.Equal(t, "the events of lost state", len(eventsOf(third.Server, rewound, "state-lost")), 1)

	owner.Start()
	second.Expect(waiting, "/files/kept", "only here")
	owner.Expect(saved, "/", "3")
	owner.Run("rm", waiting)
	owner.Run("rm", rewound)
}

// markPlace writes a file that the stateless app has only where it is now. So its old place
// answers 200 for that path, and any other 404.
func markPlace(t *testing.T, c *clusterRig) (path string, owner, second, third *clusterNode) {
	c.nodes[0].In(t).Get("loose", "/")
	owner, second, third = c.around(t, "loose")
	path = "/files/" + rand.Text()
	owner.Put("loose", path, "here")
	return path, owner, second, third
}

func neverInTwoPlaces(t *testing.T, answers []clusterAnswer) {
	t.Helper()
	slices.SortFunc(answers, func(a, b clusterAnswer) int { return a.answered.Compare(b.answered) })
	first := answers[slices.IndexFunc(answers, func(a clusterAnswer) bool { return a.Status == http.StatusNotFound })]
	for _, a := range answers {
		if a.Status == http.StatusOK && a.answered.After(first.answered) {
			t.Errorf("the old place answered through %s, %s after the new one", a.via, a.answered.Sub(first.answered))
		}
	}
}

func clusterSurvivesAPartition(t *testing.T, c *clusterRig, _ string) {
	path, owner, second, third := markPlace(t, c)
	losses := len(eventsOf(second.Server, "loose", "state-lost"))
	load := startClusterLoad(t, "loose", path, owner, second, third)
	load.await(t, third, http.StatusOK)
	check.OK(t, netlink.LinkSetNoMaster(owner.cable))
	load.await(t, second, http.StatusNotFound)
	load.await(t, owner, http.StatusServiceUnavailable)
	check.Equal(t, "the readiness of a node with no lease", owner.ask("torpor", "/readyz").Status, http.StatusServiceUnavailable)
	testenv.Eventually(t, "an event tells of the lost state", func() bool { return len(eventsOf(second.Server, "loose", "state-lost")) == losses+1 })
	check.OK(t, netlink.LinkSetMaster(owner.cable, c.bridge))
	load.await(t, owner, http.StatusNotFound)
	load.stop()
	neverInTwoPlaces(t, load.answers)
}

func clusterSurvivesAFreeze(t *testing.T, c *clusterRig, _ string) {
	path, owner, second, _ := markPlace(t, c)
	slow, err := owner.HTTP().Get(owner.URL("loose", "/slow/3s"))
	check.OK(t, err)
	defer slow.Body.Close()
	check.OK(t, syscall.Kill(owner.PID(), syscall.SIGSTOP))
	thaw := func() { check.OK(t, syscall.Kill(owner.PID(), syscall.SIGCONT)) }
	defer thaw()
	testenv.Eventually(t, "the always-on app runs elsewhere, with no request", func() bool {
		s, err := second.Client().Status(t.Context(), "loose")
		return err == nil && s.Node != owner.name && s.State == app.Running
	})
	check.Equal(t, "the new place", second.ask("loose", path).Status, http.StatusNotFound)

	// These wait in the frozen node's socket, for the moment at which it knows least.
	load := startClusterLoad(t, "loose", path, owner, owner, owner, second)
	for range 3 {
		load.await(t, second, http.StatusNotFound)
	}
	thaw()
	var rest strings.Builder
	if err := slow.Write(&rest); err == nil || strings.Contains(rest.String(), "end\n") {
		t.Errorf("a response from before the freeze was finished after it: %q", rest.String())
	}
	load.await(t, owner, http.StatusNotFound)
	load.stop()
	neverInTwoPlaces(t, load.answers)
}

func clusterSurvivesRedis(t *testing.T, c *clusterRig, name string) {
	owner, second, third := c.around(t, name)
	untouched := name + "-untouched"
	owner.Run("create", untouched, "--from", "seed")
	path, looseOwner, _, _ := markPlace(t, c)
	load := startClusterLoad(t, name, "/", owner, second, third)
	load.await(t, second, http.StatusOK)
	check.OK(t, c.redis.FlushAll(t.Context()).Err())
	testenv.Eventually(t, "every node has renewed its lease", func() bool { return c.redis.HLen(t.Context(), "torpor:leases").Val() == 3 })
	load.await(t, third, http.StatusOK)
	load.countedOnce(t)

	c.killRedis()
	load = startClusterLoad(t, name, "/healthz", owner, second)
	load.await(t, owner, http.StatusServiceUnavailable)
	load.stop()
	c.startRedis(t)
	c.awaitReady(t)
	check.Equal(t, "the node after the outage", third.Status(name).Node, owner.name)
	if count := third.Get(name, "/").Body; count == "1" {
		t.Error("the outage lost the app's memory")
	}
	second.Expect("loose", path, "here")
	check.Equal(t, "the stateless app's node", third.Status("loose").Node, looseOwner.name)
	second.Expect(untouched, "/", "1")
	second.Run("rm", untouched)
}

func clusterSurvivesALostDisk(t *testing.T, c *clusterRig, archived string) {
	owner, second, third := c.around(t, archived)
	changed, content := archived+"-changed", strings.Repeat(rand.Text(), 100_000)
	owner.Put(archived, "/files/data", content)
	owner.Expect(archived, "/", "1")
	owner.Run("fork", archived, changed)
	owner.Run("sleep", archived, "--to", "archived")
	owner.Run("sleep", changed, "--to", "archived")
	owner.Expect(changed, "/", "2")
	owner.Kill()
	testenv.Eventually(t, "the always-on app has left", func() bool {
		s, err := second.Client().Status(t.Context(), "loose")
		return err == nil && s.Node != owner.name
	})
	// Only a server removes what a killed one left of its VMs, so that list stays.
	entries, err := os.ReadDir(owner.Data)
	check.OK(t, err)
	for _, entry := range entries {
		if entry.Name() != "run" {
			check.OK(t, os.RemoveAll(owner.Data+"/"+entry.Name()))
		}
	}
	owner.Flags = append(slices.Clone(owner.Flags), "--memory-budget", "256MiB") // room for one
	owner.Start()
	c.awaitReady(t)
	waitsFor(t, third, changed, "missing from the data directory")

	faults := []s3test.Fault{s3test.Fail, s3test.Alter, s3test.Truncate, s3test.StallBody, s3test.Drop, s3test.Empty, s3test.Alter}
	reads := 0
	owner.s3.Inject(func(r *http.Request) (fault s3test.Fault) {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/packs/") {
			if reads++; reads%2 == 1 && len(faults) > 0 {
				fault, faults = faults[0], faults[1:]
			}
		}
		return fault
	})
	owner.s3.SetLatency(5 * time.Millisecond)
	check.Equal(t, "the wake on an empty node", second.Expect(archived, "/", "2").Wake(), "archived")
	if second.Get(archived, "/files/data").Body != content {
		t.Error("a file came through the faulty store changed")
	}
	check.Equal(t, "the node that streamed it", second.Status(archived).Node, owner.name)
	if got := owner.s3.Counts().Faults; got < 5 {
		t.Errorf("the wake met only %d faults", got)
	}
	owner.s3.Inject(nil)

	third.Run("restore", changed, "latest")
	third.Expect(changed, "/", "2")
	check.Equal(t, "the events of lost state", len(eventsOf(third.Server, changed, "state-lost")), 1)

	// The one place is taken, so an archived app wakes where there is room.
	owner.Run("sleep", archived, "--to", "archived")
	third.Expect(archived, "/", "3")
	if third.Status(archived).Node == owner.name {
		t.Error("an archived app woke on a full node")
	}
}
