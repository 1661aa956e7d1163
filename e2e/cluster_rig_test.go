package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"torpor/internal/check"
	"torpor/internal/s3test"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

const (
	clusterHub   = "10.99.0.1" // the test's own address on the nodes' network
	clusterRedis = clusterHub + ":6379"
)

var clusterKey = strings.Repeat("5e", 32)

// clusterRig is three nodes, each in a network namespace on one bridge, with a Redis and a bucket.
type clusterRig struct {
	t         *testing.T
	nodes     []*clusterNode
	bridge    *netlink.Bridge
	redis     *redis.Client
	killRedis func()
}

type clusterNode struct {
	*torportest.Server
	name  string
	cable netlink.Link
	s3    *s3test.Proxy
}

func startCluster(t *testing.T) *clusterRig {
	c := &clusterRig{t: t, bridge: &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "cluster0"}}}
	check.OK(t, netlink.LinkAdd(c.bridge))
	// A bridge would otherwise change its address with its ports.
	check.OK(t, netlink.LinkSetHardwareAddr(c.bridge, net.HardwareAddr{2, 0, 0, 0, 0, 1}))
	check.OK(t, raiseLink(c.bridge, clusterHub))
	c.redis = redis.NewClient(&redis.Options{Addr: clusterRedis})
	c.startRedis(t)
	t.Cleanup(func() {
		c.redis.Close()
		c.killRedis()
		check.OK(t, netlink.LinkDel(c.bridge))
	})
	store, location := s3test.Shared(t), s3test.Location()
	for i, name := range []string{"a", "b", "c"} {
		address := fmt.Sprint("10.99.0.", 10+i)
		n := &clusterNode{name: name}
		ns := c.plugIn(n, address)
		l, err := net.Listen("tcp", clusterHub+":0")
		check.OK(t, err)
		n.s3 = store.ProxyOn(t, l)
		n.Server = torportest.New(t, "--node", name, "--peer-listen", address+":7070", "--redis", "redis://"+clusterRedis,
			"--store", location, "--lease-time", cmp.Or(os.Getenv("TORPOR_LEASE_TIME"), "4s"))
		n.Addr, n.Env = "127.0.0.1:8080", append(n.s3.Env(), "TORPOR_SECRET_KEY="+clusterKey)
		n.Wrap = []string{"nsenter", fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), ns)}
		// Visitors come from inside, so that they can ask a node that is cut off.
		n.Dial = func(network, address string) (conn net.Conn, err error) {
			err = onOwnThread(func() error {
				if err = netns.Set(ns); err == nil {
					conn, err = net.Dial(network, address)
				}
				return err
			})
			return conn, err
		}
		n.Start()
		c.nodes = append(c.nodes, n)
	}
	return c
}

// onOwnThread lets f leave the test's network namespace.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		home, err := netns.Get()
		if err == nil {
			err = errors.Join(f(), netns.Set(home), home.Close())
		}
		done <- err
	}()
	return <-done
}

func raiseLink(link netlink.Link, address string) error {
	addr, err := netlink.ParseAddr(address + "/24")
	if err != nil {
		return err
	}
	return errors.Join(netlink.AddrAdd(link, addr), netlink.LinkSetUp(link))
}

func (c *clusterRig) plugIn(n *clusterNode, address string) (ns netns.NsHandle) {
	check.OK(c.t, onOwnThread(func() (err error) { ns, err = netns.New(); return err }))
	c.t.Cleanup(func() { ns.Close() })
	n.cable = &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "cable-" + n.name}, PeerName: "eth0", PeerNamespace: netlink.NsFd(ns)}
	check.OK(c.t, netlink.LinkAdd(n.cable))
	c.t.Cleanup(func() { check.OK(c.t, netlink.LinkDel(n.cable)) })
	check.OK(c.t, errors.Join(netlink.LinkSetMaster(n.cable, c.bridge), netlink.LinkSetUp(n.cable)))
	check.OK(c.t, onOwnThread(func() error {
		if err := netns.Set(ns); err != nil {
			return err
		}
		device := func(name string) netlink.Link { return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}} }
		return errors.Join(netlink.LinkSetUp(device("lo")), raiseLink(device("eth0"), address))
	}))
	return ns
}

// startRedis starts one that is empty, and keeps nothing.
func (c *clusterRig) startRedis(t *testing.T) {
	cmd := exec.Command("redis-server", "--bind", clusterHub, "--protected-mode", "no", "--save", "")
	cmd.Dir = c.t.TempDir()
	check.OK(t, cmd.Start())
	c.killRedis = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	testenv.Eventually(t, "Redis answers", func() bool { return c.redis.Ping(t.Context()).Err() == nil })
}

// around returns the node that has an app, and the two that do not, reporting to t.
func (c *clusterRig) around(t *testing.T, name string) (owner, second, third *clusterNode) {
	t.Helper()
	node := c.nodes[0].In(t).Status(name).Node
	i := slices.IndexFunc(c.nodes, func(n *clusterNode) bool { return n.name == node })
	view := func(i int) *clusterNode {
		n := *c.nodes[i%len(c.nodes)]
		n.Server = n.In(t)
		return &n
	}
	return view(i), view(i + 1), view(i + 2)
}

// awaitReady waits until every node has its lease.
func (c *clusterRig) awaitReady(t *testing.T) {
	t.Helper()
	for _, n := range c.nodes {
		testenv.Eventually(t, n.name+" is ready", func() bool {
			res, err := n.Send(http.MethodGet, "torpor", "/readyz", nil)
			return err == nil && res.Status == http.StatusOK
		})
	}
}

// clusterAnswer is what came of one request.
type clusterAnswer struct {
	torportest.Response
	err             error
	via             string
	asked, answered time.Time
}

func (n *clusterNode) ask(name, path string) clusterAnswer {
	a := clusterAnswer{via: n.name, asked: time.Now()}
	a.Response, a.err = n.Send(http.MethodGet, name, path, nil)
	a.answered = time.Now()
	return a
}

// clusterLoad asks each of some nodes, over and over.
type clusterLoad struct {
	mu      sync.Mutex // guards answers
	answers []clusterAnswer
	stop    func()
}

func startClusterLoad(t *testing.T, name, path string, nodes ...*clusterNode) *clusterLoad {
	var askers sync.WaitGroup
	done := make(chan struct{})
	l := &clusterLoad{stop: sync.OnceFunc(func() { close(done); askers.Wait() })}
	t.Cleanup(l.stop)
	for _, n := range nodes {
		askers.Go(func() {
			for ticks := time.Tick(20 * time.Millisecond); ; {
				select {
				case <-done:
					return
				case <-ticks:
				}
				a := n.ask(name, path)
				l.mu.Lock()
				l.answers = append(l.answers, a)
				l.mu.Unlock()
			}
		})
	}
	return l
}

// await waits until a request that is made from now on through a node gets a status.
func (l *clusterLoad) await(t *testing.T, via *clusterNode, status int) {
	t.Helper()
	now := time.Now()
	testenv.Eventually(t, fmt.Sprintf("%s answers %d", via.name, status), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return slices.ContainsFunc(l.answers, func(a clusterAnswer) bool { return a.via == via.name && a.Status == status && a.asked.After(now) })
	})
}

// countedOnce ends a load on a counter, and requires that each request was answered, and by the same memory.
func (l *clusterLoad) countedOnce(t *testing.T) {
	t.Helper()
	l.stop()
	seen := map[string]bool{}
	for _, a := range l.answers {
		if a.err != nil || a.Status != http.StatusOK || seen[a.Body] {
			t.Fatalf("through %s: %v, %d %.100q; given before: %t", a.via, a.err, a.Status, a.Body, seen[a.Body])
		}
		seen[a.Body] = true
	}
	if !seen["1"] || !seen[fmt.Sprint(len(seen))] {
		t.Errorf("%d requests were not counted from 1 to that", len(seen))
	}
}
