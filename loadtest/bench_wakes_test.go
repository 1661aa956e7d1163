//go:build bench

package loadtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/mirrortest"
	"torpor/internal/testbin"
	"torpor/runtime/kernel"
)

// The series of each app, in the order of the table.
const (
	fromPaused     = "wake from paused"
	fromHibernated = "wake from hibernated"
	fromDropped    = "the same, page cache dropped"
	fromArchived   = "wake from archived (directory store)"
	coldBoot       = "cold boot"
	gvisorRestore  = "gVisor restore"
	gvisorPooled   = "gVisor restore, sandbox made beforehand"
	qemuRestore    = "plain QEMU restore"

	hostPart         = "the host's part of a wake from hibernated"
	hibernating      = "hibernate: flushed, and the VM gone"
	gvisorCheckpoint = "gVisor checkpoint, not flushed"
	qemuSave         = "plain QEMU save, not flushed"
)

var (
	wakeSeries  = []string{fromPaused, fromHibernated, fromDropped, fromArchived, coldBoot, gvisorRestore, gvisorPooled, qemuRestore}
	otherSeries = []string{hostPart, hibernating, gvisorCheckpoint, qemuSave}
)

// contender is one template in every system. Archiving and booting have copies of their own,
// since both change where an app's memory comes from.
type contender struct {
	subject
	archived, booted subject
	gvisor           *gvisor
	qemu             *plainQEMU
}

func TestBenchWakes(t *testing.T) {
	peers := os.Getenv("BENCH_PEERS") != "0"
	if _, err := exec.LookPath("runsc"); peers && err != nil {
		t.Fatal("gVisor's runsc is not on PATH: `make bench` installs it, and BENCH_PEERS=0 does without")
	}
	fromMirror := mirrortest.Start(t)
	eachVMM(t, func(t *testing.T, r *rig) {
		var all []*contender
		for i, dir := range templates(smallExamples + " django nextjs") {
			name := strings.ToLower(filepath.Base(dir))
			r.DeployPatiently(name, dir, fromMirror...)
			all = append(all, r.newContender(name, i, peers))
		}
		for round := range scaled(t, 15) {
			for _, c := range all {
				r.wakeRound(c, round)
			}
			if round%3 == 0 {
				r.coldRound(all)
			}
		}
		publish(t, r.wakeTable(all), r.stageTable(all), r.wakeTargets(all), r.slowdown(all[0].name))
		wakes := slices.DeleteFunc(r.series(), func(s Series) bool { return !slices.Contains(wakeSeries, s.Name) })
		save(t, ".svg", Chart("Time to the first byte of a sleeping app",
			"Torpor in blue ("+r.where()+"), peers in grey; gVisor runs natively. A dot at p50, a line to p99.", wakes,
			func(s Series) bool {
				return slices.Index(wakeSeries, s.Name) >= slices.Index(wakeSeries, gvisorRestore)
			}))
	})
}

func (r *rig) newContender(name string, number int, peers bool) *contender {
	r.order(name, slices.Concat(wakeSeries, otherSeries)...)
	c := &contender{subject: r.warm(name), archived: r.create(name+"-archived", name), booted: r.create(name+"-booted", name)}
	r.cycle(c.archived, app.Archived)
	check.OK(r.t, hibernateAll(r.t.Context(), []subject{c.subject, c.archived, c.booted}))
	if peers {
		img := r.image(name)
		c.qemu = newPlainQEMU(r.t, img, r.onKVM())
		c.qemu.save()
		c.gvisor = newGVisor(r.t, img, number, r.onKVM())
		c.gvisor.checkpoint()
	}
	return c
}

// wakeRound finds every copy asleep and leaves it so: only the one being timed uses the machine.
func (r *rig) wakeRound(c *contender, round int) {
	t, ctx := r.t, r.t.Context()
	r.counted(c.name, check.Get(c.get(ctx))(t))
	sleep, wake := r.cycle(c.subject, app.Hibernated)
	r.keep(c.name, hibernating, sleep)
	r.keep(c.name, fromHibernated, wake)
	r.keep(c.name, hostPart, untilRunning(t, wake))
	_, wake = r.cycle(c.subject, app.Paused)
	r.keep(c.name, fromPaused, wake)
	check.OK(t, c.sleep(ctx, app.Hibernated))

	r.keep(c.name, fromArchived, r.counted(c.archived.name, check.Get(c.archived.wake(ctx, string(app.Archived)))(t)))
	time.Sleep(settling)
	check.OK(t, c.archived.sleep(ctx, app.Hibernated))
	if round%roundsPerBoot == 0 {
		r.keep(c.name, coldBoot, check.Get(c.booted.boot(ctx))(t))
		check.OK(t, c.booted.sleep(ctx, app.Hibernated))
	}
	if c.gvisor != nil {
		for _, series := range []string{gvisorRestore, gvisorPooled} {
			first, err := c.gvisor.restore(series == gvisorPooled)
			if r.add(c.name, series, r.counted("gVisor "+c.name, first), err); err != nil {
				delete(r.counts, "gVisor "+c.name)
			}
			r.keep(c.name, gvisorCheckpoint, c.gvisor.checkpoint())
		}
		r.keep(c.name, qemuRestore, r.counted("QEMU "+c.name, c.qemu.restore()))
		r.keep(c.name, qemuSave, c.qemu.save())
	}
}

// coldRound restarts the server, which ends its own caches and those of its mount.
func (r *rig) coldRound(all []*contender) {
	r.Restart()
	for _, c := range all {
		r.dropPageCache()
		time.Sleep(5 * settling)
		r.keep(c.name, fromDropped, r.counted(c.name, check.Get(c.wakeAsleep(r.t.Context(), string(app.Hibernated)))(r.t)))
		time.Sleep(settling)
		check.OK(r.t, c.sleep(r.t.Context(), app.Hibernated))
	}
	for _, c := range all { // fills the caches again
		for _, s := range []subject{c.subject, c.archived} {
			r.counted(s.name, check.Get(s.get(r.t.Context()))(r.t))
			check.OK(r.t, s.sleep(r.t.Context(), app.Hibernated))
		}
	}
}

// untilRunning sums a wake's stages up to the vCPU's start.
func untilRunning(t *testing.T, wake sample) (part sample) {
	for _, stage := range wake.stages {
		if part.took += time.Duration(stage.MS * float64(time.Millisecond)); stage.Name == "resume" {
			return part
		}
	}
	t.Fatalf("the stages %v have no resume", wake.stages)
	return part
}

func names(all []*contender) (names []string) {
	for _, c := range all {
		names = append(names, c.name)
	}
	return names
}

func (r *rig) wakeTable(all []*contender) *table {
	tb := newTable("Wakes, p50 / p99 in ms ("+r.where()+"; gVisor runs natively)", slices.Concat([]string{""}, names(all), []string{"samples"})...)
	for _, series := range slices.Concat(wakeSeries, otherSeries) {
		cells := []string{series}
		for _, c := range all {
			cells = append(cells, r.result(c.name, series).pair())
		}
		if count := r.result(all[0].name, series).Count; count > 0 {
			tb.row(append(cells, fmt.Sprint(count))...)
		}
	}
	return tb
}

func (r *rig) stageTable(all []*contender) *table {
	tb := newTable("Stages, p50 / p99 in ms", append([]string{"", "stage"}, names(all)...)...)
	for _, series := range wakeSeries {
		label := series
		for _, stage := range r.result(all[0].name, series).Stages {
			cells := []string{label, stage.Name}
			for _, c := range all {
				stages, cell := r.result(c.name, series).Stages, ""
				if i := slices.IndexFunc(stages, func(s Stage) bool { return s.Name == stage.Name }); i >= 0 {
					cell = stages[i].pair()
				}
				cells = append(cells, cell)
			}
			tb.row(cells...)
			label = ""
		}
	}
	return tb
}

func (r *rig) wakeTargets(all []*contender) *table {
	tb := newTargets("Targets for wakes, by p50")
	for _, c := range all {
		p50 := func(series string) float64 { return r.p50(c.name, series) }
		wake, peer, host, label := p50(fromHibernated), p50(gvisorRestore), p50(hostPart), c.name+": "
		tb.ratio(label+"hibernated ÷ cold boot", wake, p50(coldBoot), 0.05)
		tb.ratio(label+"paused ÷ hibernated", p50(fromPaused), wake, 0.2)
		tb.atMost(label+"the host's part", host, 15, "ms")
		if c.gvisor == nil {
			continue
		}
		tb.judge(label+"the host's part, tuned", FormatMS(host)+" ms", "5 ms, or 1/25 of gVisor's restore", host <= max(5, peer/25))
		best := min(peer, p50(gvisorPooled))
		tb.ratio(label+"hibernated ÷ gVisor's restore", wake, peer, 0.5)
		tb.ratio(label+"hibernated ÷ gVisor at its best, with or without a sandbox made beforehand", wake, best, 0.5)
		tb.judge(label+"the same", quotient(wake, best), "never above 1", wake <= best)
		tb.ratio(label+"paused ÷ gVisor's restore", p50(fromPaused), peer, 0.1)
		tb.ratio(label+"hibernate ÷ gVisor's checkpoint", p50(hibernating), p50(gvisorCheckpoint), 0.5)
		tb.info(label+"gVisor's failed first requests, which are not timed", fmt.Sprint(r.result(c.name, gvisorRestore).Failed+r.result(c.name, gvisorPooled).Failed))
		tb.info(label+"gVisor's fastest settings", "`"+c.gvisor.String()+"`")
	}
	return tb
}

// slowdown runs the same busybox in the guest and on the host.
func (r *rig) slowdown(name string) *table {
	busybox := check.Get(kernel.Load(testbin.Init(r.t)))(r.t).Busybox
	send := r.Command("exec", name, "--", "sh", "-c", "cat >/tmp/busybox && chmod +x /tmp/busybox")
	program := check.Get(os.Open(busybox))(r.t)
	defer program.Close()
	send.Stdin = program
	if result := r.Finish(send); result.Status != 0 {
		r.t.Fatal(result.Stderr)
	}
	// The least of a few tries leaves out translation, and the time for no work that of starting.
	cost := func(run func(script string), script string) float64 {
		least := func(script string) float64 {
			return min(timed(func() { run(script) }).ms(), timed(func() { run(script) }).ms())
		}
		return least(script) - least(":")
	}
	tb := newTable("The guest's CPU", "busybox job", "time in the guest ÷ on the host")
	for _, job := range [][2]string{
		{"a shell loop", `i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done`},
		{"gzip", `"$0" gzip <"$0" >/dev/null`},
	} {
		guest := cost(func(script string) { r.Run("exec", name, "--", "/tmp/busybox", "sh", "-c", script, "/tmp/busybox") }, job[1])
		host := cost(func(script string) { command(r.t, busybox, "sh", "-c", script, busybox) }, job[1])
		tb.row(job[0], quotient(guest, host))
	}
	return tb
}
