//go:build bench

package loadtest

import (
	"cmp"
	"fmt"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/torportest"
)

const goExample = "../examples/go"

// counter deploys the tests' own app, with the default memory unless config has another.
func (r *rig) counter(name, config string) subject {
	if !strings.Contains(config, "memory =") {
		config = "memory = \"256MiB\"\n" + config
	}
	return r.deploy(name, torportest.Template(r.t, config))
}

// usualWake is the p50 of some wakes from hibernated, of a running app.
func (r *rig) usualWake(s subject) float64 {
	var times []float64
	for range max(scaled(r.t, 15), 3) {
		_, wake := r.cycle(s, app.Hibernated)
		times = append(times, wake.ms())
	}
	return spread(times).P50
}

func TestBenchMemorySize(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		small, large := r.counter("small", `memory = "256MiB"`), r.counter("large", `memory = "4GiB"`)
		for range scaled(t, 30) {
			for _, s := range []subject{small, large} {
				sleep, wake := r.cycle(s, app.Hibernated)
				r.keep(s.name, "hibernate", sleep)
				r.keep(s.name, "wake", wake)
			}
		}
		tb := newTargets("A 4 GiB guest ÷ a 256 MiB one, by p50 (" + r.where() + ")")
		for _, series := range []string{"wake", "hibernate"} {
			tb.ratio(series, r.p50(large.name, series), r.p50(small.name, series), 1.2)
		}
		publish(t, tb)
	})
}

func TestBenchTail(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		s, n := r.deploy("go", goExample), scaled(t, 1000)
		for range n {
			_, wake := r.cycle(s, app.Hibernated)
			r.keep(s.name, fromHibernated, wake)
		}
		wakes := r.result(s.name, fromHibernated)
		tb := newTargets(fmt.Sprintf("%d wakes of the Go example from hibernated (%s)", n, r.where()))
		tb.ratio("p99 ÷ p50", wakes.P99, wakes.P50, 1.5)
		tb.info("the slowest", FormatMS(wakes.Max)+" ms")
		publish(t, tb, r.stageTable([]*contender{{subject: s}}))
	})
}

func TestBenchBurst(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		ctx, apps, atOnce := t.Context(), make([]subject, scaled(t, 64)), scaled(t, 32)
		one := r.usualWake(r.deploy("go", goExample))
		for i := range apps {
			apps[i] = r.subject(fmt.Sprint("copy-", i))
		}
		tb := newTargets(fmt.Sprintf("%d Go apps, %d at a time; none failed (%s)", len(apps), atOnce, r.where()))
		for n, series := range []string{"create and first answer", "wake"} {
			time.Sleep(5 * settling)
			took := timed(func() {
				check.OK(t, inParallel(len(apps), atOnce, func(i int) error {
					start := time.Now()
					if n == 0 {
						if _, err := r.api.Create(ctx, apps[i].name, "go"); err != nil {
							return err
						}
					}
					s, err := getSince(ctx, apps[i].transport, apps[i].url, start)
					if err == nil && (s.from != string(app.Hibernated) || s.body != fmt.Sprintf("count: %d\n", n+1)) {
						err = fmt.Errorf("%s woke from %q and answered %q", apps[i].name, s.from, s.body)
					}
					r.keep("burst", series, s)
					return err
				}))
			})
			tb.ratio(series+": all done ÷ (apps × one wake ÷ cores)", took.ms(), one*float64(len(apps))/float64(goruntime.NumCPU()), 1.3)
			tb.info(series+": each, p50 / p99", r.result("burst", series).pair()+" ms")
			check.OK(t, hibernateAll(ctx, apps))
		}
		publish(t, tb)
	})
}

// footprint is a server just after its start and a `list`, with every app asleep.
type footprint struct {
	ready, firstList, list, wake float64 // milliseconds
	processes, descriptors       int
	memory, redis                float64
	idleCPU                      float64 // percent of one core
}

func (r *rig) footprint(s subject, apps int) (f footprint) {
	r.Stop()
	f.ready = timed(r.Start).ms()
	f.firstList = timed(func() { r.Run("list") }).ms()
	if listed := torportest.JSON[[]client.App](r.Server, "list", "--state", string(app.Hibernated)); len(listed) != apps {
		r.t.Fatalf("%d apps are hibernated, want %d", len(listed), apps)
	}
	f.list = timed(func() { r.Run("list") }).ms()
	time.Sleep(3 * time.Second)
	const watch = 10 * time.Second
	before := r.cpuTime()
	time.Sleep(watch)
	f.idleCPU = 100 * float64(r.cpuTime()-before) / float64(watch)
	f.processes, f.descriptors = len(r.Processes()), descriptors(r.t, r.PID())
	f.memory, f.redis = memory(r.t, r.PID(), "status", "RssAnon"), memory(r.t, r.pids("redis")[0], "status", "RssAnon")
	r.counted(s.name, check.Get(s.get(r.t.Context()))(r.t))
	f.wake = r.usualWake(s)
	return f
}

// forkMany adds hibernated apps that, unlike created ones, have files and a snapshot of their own.
func (r *rig) forkMany(parent subject, prefix string, n int) {
	check.OK(r.t, parent.sleep(r.t.Context(), app.Hibernated))
	const lanes = 8 // forks of one app wait for each other
	check.OK(r.t, inParallel(lanes, lanes, func(lane int) (err error) {
		from := parent.name
		for i := lane; i < n && err == nil; i += lanes {
			_, err = r.api.Fork(r.t.Context(), from, fmt.Sprint(prefix, i))
			from = fmt.Sprint(prefix, lane)
		}
		return err
	}))
}

func TestBenchSleepers(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		s, n := r.deploy("go", goExample), scaled(t, 10_000)
		one := r.footprint(s, 1)
		making := timed(func() { r.forkMany(s, "sleeper-", n) })
		many := r.footprint(s, n+1)
		if woken := r.Get(fmt.Sprint("sleeper-", n-1), "/"); woken.Wake() != string(app.Hibernated) {
			t.Errorf("the last sleeper woke from %q", woken.Wake())
		}

		tb := newTargets(fmt.Sprintf("%d hibernated apps, against one (%s)", n, r.where()))
		tb.judge("processes", fmt.Sprintf("%d against %d", many.processes, one.processes), "none each", many.processes <= one.processes)
		const connections = 8 // to Redis, which come and go
		tb.judge("descriptors", fmt.Sprintf("%d against %d", many.descriptors, one.descriptors), "none each", many.descriptors <= one.descriptors+connections)
		tb.atMost("the server's memory, each", (many.memory-one.memory)/1024/float64(n), 10, "KiB")
		tb.info("Redis's memory, each", FormatMS((many.redis-one.redis)/1024/float64(n))+" KiB")
		tb.judge("wake time", quotient(many.wake, one.wake), "unchanged (at most 1.1)", many.wake <= 1.1*one.wake)
		tb.atMost("server ready", many.ready, 2000, "ms")
		tb.atMost("`list`", many.list, 500, "ms")
		tb.info("`list` straight after the start, which waits for each app's files to be looked over", FormatMS(many.firstList)+" ms")
		tb.atMost("idle CPU, with Redis and the pool", many.idleCPU, 1, "%")
		tb.info("forking them all", fmt.Sprintf("%.1f s", making.took.Seconds()))
		publish(t, tb)
	})
}

func TestBenchPausedMemory(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		// The server gives memory back 20 s into a pause.
		const longPause = 22 * time.Second
		tb := newTargets("A paused app's memory that the host cannot reclaim: its VMM's anonymous and dirty pages, and page tables (" + r.where() + ")")
		var pids []int
		var atFirst []float64
		for _, dir := range templates(smallExamples) {
			s := r.deploy(strings.ToLower(filepath.Base(dir)), dir)
			check.OK(t, s.sleep(t.Context(), app.Paused))
			// A VMM in the pool has no guest, and so less memory.
			pid := slices.MaxFunc(slices.DeleteFunc(r.pids("qemu", "firecracker"), func(pid int) bool { return slices.Contains(pids, pid) }),
				func(a, b int) int {
					return cmp.Compare(memory(t, a, "status", "VmRSS"), memory(t, b, "status", "VmRSS"))
				})
			pids, atFirst = append(pids, pid), append(atFirst, unreclaimable(t, pid))
		}
		time.Sleep(longPause)
		for i, dir := range templates(smallExamples) {
			tb.info(filepath.Base(dir)+", just paused", FormatMS(atFirst[i])+" MB")
			tb.atMost(fmt.Sprintf("%s, after %s", filepath.Base(dir), longPause), unreclaimable(t, pids[i]), 20, "MB")
		}
		publish(t, tb)
	})
}

func unreclaimable(t *testing.T, pid int) float64 {
	return (memory(t, pid, "smaps_rollup", "Private_Dirty") + memory(t, pid, "status", "VmPTE")) / 1e6
}
