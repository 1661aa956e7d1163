package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

func TestCluster(t *testing.T) {
	c := startCluster(t)
	const awake = "[idle]\npause = \"never\"\nhibernate = \"never\"\n"
	check.Equal(t, "the node of the first app", c.nodes[0].Deploy("seed", torportest.Template(t, awake)).Node, "a")
	// Its node has less free memory now, so this deploy is passed on.
	if loose := c.nodes[0].Deploy("loose", torportest.Template(t, "stateless = true\nalways_on = true\n")); loose.Node == "a" {
		t.Error("a new app went to the fullest node")
	}
	c.nodes[0].Run("sleep", "seed")
	for _, test := range []struct {
		name string
		run  func(*testing.T, *clusterRig, string)
	}{
		{"any node takes any request and call", clusterForwards},
		{"a drain fails no request", clusterDrains},
		{"a stop fails no request", clusterStops},
		{"a killed node loses nothing unasked", clusterSurvivesAKill},
		{"a node that is cut off stops answering", clusterSurvivesAPartition},
		{"a frozen node does not answer when it thaws", clusterSurvivesAFreeze},
		{"Redis is emptied and lost", clusterSurvivesRedis},
		{"a node comes back empty", clusterSurvivesALostDisk},
	} {
		name := "app-" + strings.ToLower(rand.Text()[:6])
		if !t.Run(test.name, func(t *testing.T) {
			c.awaitReady(t)
			c.nodes[2].In(t).Run("create", name, "--from", "seed")
			test.run(t, c, name)
			c.nodes[0].In(t).Run("rm", name)
		}) {
			return // the cluster may be in pieces
		}
	}
}

func clusterForwards(t *testing.T, c *clusterRig, name string) {
	owner, second, third := c.around(t, name)
	check.Equal(t, "the node of an app made from a seed", owner.name, owner.Status("seed").Node)
	woken := second.Expect(name, "/", "1")
	if woken.Wake() != "hibernated" || !strings.Contains(woken.Header.Get("Server-Timing"), "load") {
		t.Errorf("a forwarded wake has the headers %v", woken.Header)
	}
	owner.Expect(name, "/", "2")
	check.Equal(t, "the wake of a running app", third.Expect(name, "/", "3").Wake(), "")
	if large := strings.Repeat(rand.Text(), 40_000); second.Put(name, "/echo", large).Body != large {
		t.Error("a large body came back changed")
	}

	command := second.Command("exec", name, "--", "sh", "-c", "cat; exit 7")
	command.Stdin = strings.NewReader("through")
	check.Equal(t, "a forwarded exec", second.Finish(command), torportest.Result{Stdout: "through", Status: 7})
	second.Get(name, "/log/forwarded")
	if logs := third.Run("logs", name); !strings.Contains(logs, "forwarded") {
		t.Errorf("the log is %q", logs)
	}
	testenv.Eventually(t, "the list has the states of other nodes' apps", func() bool { // it waits only briefly for a node
		states := map[string]app.State{}
		for _, a := range torportest.JSON[[]client.App](third.Server, "list") {
			states[a.Name] = a.State
		}
		return maps.Equal(states, map[string]app.State{name: app.Running, "loose": app.Running, "seed": app.Hibernated})
	})

	_, err := second.Client().Restore(t.Context(), name, "latest")
	check.Equal(t, "a healthy app is refused a restore to latest", errors.Is(err, app.ErrInvalid), true)
	second.Refuse("no node named", "node", "drain", "nobody")
}

func nodeStates(n *clusterNode) map[string]string {
	states := map[string]string{}
	for _, node := range torportest.JSON[[]client.Node](n.Server, "node", "list") {
		states[node.Name] = node.State
	}
	return states
}

func clusterDrains(t *testing.T, c *clusterRig, name string) {
	owner, second, third := c.around(t, name)
	load := startClusterLoad(t, name, "/", owner, second, third)
	load.await(t, second, http.StatusOK)
	drained := torportest.JSON[client.Node](second.Server, "node", "drain", owner.name)
	check.Equal(t, "the node after a drain", fmt.Sprint(drained.State, drained.Apps), fmt.Sprint(client.NodeDrained, 0))
	load.await(t, owner, http.StatusOK)
	load.countedOnce(t)
	testenv.Eventually(t, "one event tells of the move", func() bool { return len(eventsOf(owner.Server, name, "moved")) == 1 })

	owner.Restart()
	check.Equal(t, "the node after a restart", nodeStates(third)[owner.name], client.NodeDrained)
	if made := torportest.JSON[client.App](owner.Server, "create", name+"-new", "--from", "seed"); made.Node == owner.name {
		t.Error("a new app went to the drained node")
	}
	third.Run("node", "undrain", owner.name)
	check.Equal(t, "the nodes", fmt.Sprint(nodeStates(second)), "map[a:up b:up c:up]")
}

func clusterStops(t *testing.T, c *clusterRig, name string) {
	owner, second, third := c.around(t, name)
	load := startClusterLoad(t, name, "/", second, third)
	load.await(t, second, http.StatusOK)
	owner.Stop()
	load.await(t, third, http.StatusOK)
	load.countedOnce(t)
	owner.Start()
}

func TestAClusterThatCannotWorkIsRefusedWithTheFix(t *testing.T) {
	s := torportest.New(t)
	peer, redis, store := []string{"serve", "--peer-listen", "127.0.0.1:7070"}, []string{"--redis", "redis://127.0.0.1:1"}, []string{"--store", "s3://b/p"}
	s.Refuse("give --redis", peer...)
	s.Refuse("give --store s3://", slices.Concat(peer, redis)...)
	s.Refuse("TORPOR_SECRET_KEY", slices.Concat(peer, redis, store)...)
	s.Refuse("--peer-address", slices.Concat([]string{"serve", "--peer-listen", ":7070"}, redis, store)...)
	s.Refuse("--lease-time", "serve", "--lease-time", "1ms")
}
