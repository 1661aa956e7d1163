package cluster

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/statetest"
	"torpor/internal/testenv"
	"torpor/state"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const testLease = 2 * time.Second

// quickRedis does not fsync: a slow one, on a disk that other tests are filling, would outlast so short a lease.
func quickRedis(t *testing.T) (url string) {
	url = statetest.Redis(t).URL()
	conn := redis.NewClient(check.Get(redis.ParseURL(url))(t))
	defer conn.Close()
	check.OK(t, conn.ConfigSet(t.Context(), "appendfsync", "no").Err())
	return url
}

func leaseConfig(t *testing.T, url, name, address string) LeaseConfig {
	return LeaseConfig{Name: name, Address: address, Dir: t.TempDir(), Time: testLease, Catalog: statetest.Open(t, url, nil), Log: slog.New(slog.DiscardHandler)}
}

func acquire(t *testing.T, cfg LeaseConfig) *Lease {
	t.Helper()
	l, err := Acquire(t.Context(), cfg)
	check.OK(t, err)
	t.Cleanup(l.Close)
	return l
}

// halt stops the renewals, as a crash or a partition does.
func halt(l *Lease) {
	l.stop()
	<-l.ended
}

func TestServersThatCannotShareARedisAreRefused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ first, name, second, fix string }{
		{"x:1", "a", "y:1", "another --node"},
		{"", "b", "", "--peer-listen"},
		{"", "b", "y:1", "--peer-listen"},
		{"x:1", "b", "", "--peer-listen"},
	} {
		url := quickRedis(t)
		first := acquire(t, leaseConfig(t, url, "a", c.first))
		second := leaseConfig(t, url, c.name, c.second)
		if _, err := Acquire(t.Context(), second); err == nil || !strings.Contains(err.Error(), c.fix) {
			t.Errorf("%+v: got %v", c, err)
		}
		first.Close()
		acquire(t, second)
	}
}

func TestOnlyAnotherDirectoryWaitsForADeadServersLease(t *testing.T) {
	t.Parallel()
	url := quickRedis(t)
	cfg := leaseConfig(t, url, "a", "x:1")
	cfg.Time = time.Hour
	halt(acquire(t, cfg))
	cfg.Time = testLease
	dead := acquire(t, cfg)
	halt(dead)
	acquire(t, leaseConfig(t, url, "a", "x:1"))
	if dead.Err() == nil {
		t.Error("two servers held one lease")
	}
}

// takeFrom tries to take an app until it may, and requires that its owner has stopped by then.
func takeFrom(t *testing.T, owner, taker *Lease, id string) {
	t.Helper()
	testenv.Eventually(t, "the app is taken over", func() bool {
		_, err := taker.Catalog.TakeOver(t.Context(), id, taker.Name, func(r *app.Record) error {
			r.Node = taker.Name
			return nil
		})
		return err == nil
	})
	if owner.Err() == nil {
		t.Error("the app was taken while its owner could still serve it")
	}
}

func pair(t *testing.T, url string) (owner, taker *Lease, id string) {
	owner, taker, id = acquire(t, leaseConfig(t, url, "a", "x:1")), acquire(t, leaseConfig(t, url, "b", "y:1")), app.NewID()
	check.OK(t, owner.Catalog.Create(t.Context(), &app.Record{ID: id, Name: "shop", Node: "a", Fence: 1}))
	testenv.Eventually(t, "the taker has settled", func() bool {
		_, settled, _ := taker.Catalog.Nodes(t.Context(), "b")
		return settled
	})
	return owner, taker, id
}

func TestAnEmptiedRedisDoesNotEndALeaseEarly(t *testing.T) {
	t.Parallel()
	owner, taker, id := pair(t, quickRedis(t))
	if _, err := taker.Catalog.TakeOver(t.Context(), id, "b", func(*app.Record) error { return nil }); !errors.Is(err, state.ErrLeased) {
		t.Errorf("a takeover from a live node gave %v", err)
	}
	halt(owner)
	check.OK(t, owner.renew(t.Context()))
	before := owner.term.Load()
	check.OK(t, taker.Catalog.Client().FlushAll(t.Context()).Err())
	takeFrom(t, owner, taker, id)

	check.OK(t, owner.renew(t.Context()))
	if node := owner.Catalog.ByID(id).Node; owner.Err() != nil || node != "b" || !before.over() {
		t.Errorf("with its lease back (%v), the former owner has the app on %s; its old term is over: %t", owner.Err(), node, before.over())
	}
}

func TestALapsedNodeWaitsForTakeoversThatRedisMayHaveLost(t *testing.T) {
	t.Parallel()
	owner, _, _ := pair(t, quickRedis(t))
	halt(owner)
	testenv.Eventually(t, "the lease has lapsed", func() bool { return owner.Err() != nil })
	emptied := time.Now()
	check.OK(t, owner.Catalog.Client().FlushAll(t.Context()).Err())
	testenv.Eventually(t, "the lease is back", func() bool { return owner.renew(t.Context()) == nil && owner.Err() == nil })
	if waited := time.Since(emptied); waited < testLease-time.Millisecond {
		t.Errorf("it served after %s", waited)
	}
}

func startRedis(t *testing.T, port int, config string, args ...string) (*redis.Client, func()) {
	path := filepath.Join(t.TempDir(), "conf")
	check.OK(t, os.WriteFile(path, fmt.Appendf(nil, "bind 127.0.0.1\nport %d\ndir %s\n%s\n", port, filepath.Dir(path), config), 0o600))
	cmd := exec.Command("redis-server", append([]string{path}, args...)...)
	check.OK(t, cmd.Start())
	kill := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	client := redis.NewClient(&redis.Options{Addr: fmt.Sprint("127.0.0.1:", port)})
	t.Cleanup(func() { client.Close(); kill() })
	testenv.Eventually(t, "Redis answers", func() bool { return client.Ping(t.Context()).Err() == nil })
	return client, kill
}

func TestASentinelFailoverDoesNotEndALeaseThatTheReplicaMissed(t *testing.T) {
	t.Parallel()
	master, killMaster := startRedis(t, 7001, "repl-diskless-sync-delay 0")
	replica, _ := startRedis(t, 7002, "replicaof 127.0.0.1 7001")
	testenv.Eventually(t, "the replica follows", func() bool { return strings.Contains(master.Info(t.Context(), "replication").Val(), "state=online") })
	startRedis(t, 7003, "sentinel monitor main 127.0.0.1 7001 1\nsentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 5000", "--sentinel")
	const url = "redis+sentinel://127.0.0.1:7003/main"
	cfg := leaseConfig(t, url, "b", "y:1")
	cfg.Time = 4 * testLease // outlasts the failover
	taker := acquire(t, cfg)
	id := app.NewID()
	check.OK(t, taker.Catalog.Create(t.Context(), &app.Record{ID: id, Name: "shop", Node: "a", Fence: 1}))
	testenv.Eventually(t, "the taker has settled", func() bool {
		_, settled, _ := taker.Catalog.Nodes(t.Context(), "b")
		return settled && replica.HLen(t.Context(), "torpor:entries").Val() == 1
	})

	// The master's last writes do not reach the replica.
	check.OK(t, master.Do(t.Context(), "ACL", "SETUSER", "default", "-psync", "-sync").Err())
	check.OK(t, master.ClientKillByFilter(t.Context(), "TYPE", "replica").Err())
	cfg.Name, cfg.Dir = "a", t.TempDir()
	owner := acquire(t, cfg)
	halt(owner)
	check.OK(t, owner.Err())
	killMaster()
	takeFrom(t, owner, taker, id)
}
