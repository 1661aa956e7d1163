package state_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/statetest"
	"torpor/internal/testenv"
	"torpor/state"
)

func TestTheChildIsRestartedWithEveryWrite(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("longer than a socket's path ", 6))
	child, err := state.StartRedis(t.Context(), dir, quiet)
	check.OK(t, err)
	defer child.Close()
	c := statetest.Open(t, child.URL(), nil)
	create(t, c, "shop")
	info := c.Client().InfoMap(t.Context(), "server")
	if port := info.Item("Server", "tcp_port"); port != "0" {
		t.Errorf("it listens on port %q", port)
	}
	pid, err := strconv.Atoi(info.Item("Server", "process_id"))
	check.OK(t, err)
	check.OK(t, c.Close())
	check.OK(t, syscall.Kill(pid, syscall.SIGKILL))
	testenv.Eventually(t, "Redis is back", func() bool {
		c, err = state.Open(t.Context(), state.Config{URL: child.URL(), Log: quiet})
		return err == nil
	})
	defer c.Close()
	if c.ByName("shop") == nil {
		t.Error("the app is lost")
	}
}

func TestATornLogLosesNoApp(t *testing.T) {
	for name, tail := range map[string]string{"short": "*3\r\n$4\r\nHSET\r\n$14\r\ntor", "zeros": strings.Repeat("\x00", 4096)} {
		t.Run(name, func(t *testing.T) {
			dir, mirror := t.TempDir(), newMirror(t)
			child, err := state.StartRedis(t.Context(), dir, quiet)
			check.OK(t, err)
			c := statetest.Open(t, child.URL(), mirror)
			create(t, c, "shop")
			check.OK(t, errors.Join(c.Close(), child.Close()))
			log, err := os.OpenFile(filepath.Join(dir, "appendonlydir", "appendonly.aof.1.incr.aof"), os.O_WRONLY|os.O_APPEND, 0)
			check.OK(t, err)
			_, err = log.WriteString(tail)
			check.OK(t, errors.Join(err, log.Close()))

			child, err = state.StartRedis(t.Context(), dir, quiet)
			check.OK(t, err)
			defer child.Close()
			if statetest.Open(t, child.URL(), mirror).ByName("shop") == nil {
				t.Error("the app is lost")
			}
		})
	}
}

// startServer runs redis-server on a port of the tests' own network, and returns what kills it.
func startServer(t *testing.T, port int, config string, args ...string) (*redis.Client, func()) {
	dir := t.TempDir()
	check.OK(t, os.WriteFile(filepath.Join(dir, "conf"), fmt.Appendf(nil, "bind 127.0.0.1\nport %d\n%s\n", port, config), 0o600))
	cmd := exec.Command("redis-server", append([]string{filepath.Join(dir, "conf")}, args...)...)
	cmd.Dir = dir
	check.OK(t, cmd.Start())
	kill := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	client := redis.NewClient(&redis.Options{Addr: fmt.Sprint("127.0.0.1:", port)})
	t.Cleanup(func() { client.Close(); kill() })
	testenv.Eventually(t, "Redis answers", func() bool { return client.Ping(t.Context()).Err() == nil })
	return client, kill
}

func TestAnOutageStopsOnlyWrites(t *testing.T) {
	_, kill := startServer(t, 7000, "")
	c := statetest.Open(t, "redis://127.0.0.1:7000", nil)
	rec := create(t, c, "shop")
	kill()
	if err := update(t, c, rec.ID, func(r *app.Record) { r.CronOff = true }); !errors.Is(err, state.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	c.AddEvent(rec.ID, app.Event{Kind: "wake"})
	if got := c.ByName("shop"); got == nil || got.CronOff {
		t.Errorf("got %+v", got)
	}
	startServer(t, 7000, "") // empty
	testenv.Eventually(t, "writes work again", func() bool { return update(t, c, rec.ID, func(r *app.Record) { r.CronOff = true }) == nil })
	if events, err := c.Events(t.Context(), rec.ID); len(events) != 1 {
		t.Errorf("the event of the outage: %v, %v", events, err)
	}
}

func TestWritesThatAFailoverLostArePutBack(t *testing.T) {
	_, killMaster := startServer(t, 7001, "repl-diskless-sync-delay 0")
	replica, _ := startServer(t, 7002, "replicaof 127.0.0.1 7001")
	watch := "sentinel monitor main 127.0.0.1 %d 1"
	_, killSentinel := startServer(t, 7003, fmt.Sprintf(watch, 7001), "--sentinel")
	c := statetest.Open(t, "redis+sentinel://127.0.0.1:7004,127.0.0.1:7003/main", nil)
	create(t, c, "replicated")
	testenv.Eventually(t, "the replica has it", func() bool { return replica.HLen(t.Context(), "torpor:entries").Val() == 1 })

	// The promotion is done by hand, so that the replica is certain to lag.
	check.OK(t, replica.ReplicaOf(t.Context(), "no", "one").Err())
	create(t, c, "lost")
	killMaster()
	killSentinel()
	startServer(t, 7004, fmt.Sprintf(watch, 7002), "--sentinel")
	testenv.Eventually(t, "the new master has both apps", func() bool { return replica.HLen(t.Context(), "torpor:entries").Val() == 2 })
}

func TestABadURLIsRefusedWithoutShowingItsPassword(t *testing.T) {
	for _, url := range []string{"hunter2", "http://u:hunter2@host", "redis://u:hunter2@host:port", "redis+sentinel://u:hunter2@host:1", "x+sentinel://u:hunter2@host:1/main"} {
		_, err := state.Open(t.Context(), state.Config{URL: url})
		if err == nil || strings.Contains(err.Error(), "hunter2") || errors.Is(err, state.ErrUnavailable) {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func BenchmarkOpenWith10000Apps(b *testing.B) {
	const apps = 10_000
	url := statetest.Redis(b).URL()
	filler := statetest.Open(b, url, nil)
	check.OK(b, filler.Client().ConfigSet(b.Context(), "appendfsync", "no").Err())
	note := app.ReleaseNote{Number: 1, Generation: strings.Repeat("0", 64), Reason: "deploy"}
	config := app.Config{Command: app.Command{"node", "server.js"}, Env: map[string]string{"NODE_ENV": "production"}}
	config.ApplyDefaults()
	var writers errgroup.Group
	writers.SetLimit(8)
	for i := range apps {
		writers.Go(func() error {
			return filler.Create(b.Context(), &app.Record{
				ID: app.NewID(), Name: fmt.Sprint("app-", i), Release: app.Release{ReleaseNote: note, Config: config}, History: []app.ReleaseNote{note},
			})
		})
	}
	check.OK(b, writers.Wait())
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := heap()
	statetest.Open(b, url, nil)
	perApp := (heap() - before) / apps
	for b.Loop() {
		check.OK(b, statetest.Open(b, url, nil).Close())
	}
	b.ReportMetric(perApp, "bytes/app")
}
