//go:build bench

package loadtest

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/runtime/guest"
)

const alwaysAwake = "[idle]\npause = \"never\"\nhibernate = \"never\"\n"

func (r *rig) shell(name, script string) string {
	r.t.Helper()
	return r.Run("exec", name, "--", "sh", "-ec", script)
}

// checkpoint returns once it is in the store too, so that its upload disturbs nothing.
func (r *rig) checkpoint(name string) app.Checkpoint {
	r.t.Helper()
	taken := check.Get(r.api.Checkpoint(r.t.Context(), name))(r.t)
	testenv.Eventually(r.t, "the checkpoint is durable", func() bool {
		time.Sleep(settling)
		return !r.Status(name).Durable.Before(taken.Created)
	})
	return taken
}

func TestBenchCheckpoints(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		small, large := r.counter("small", "disk = \"1GiB\"\n"+alwaysAwake), r.counter("large", "disk = \"100GiB\"\n"+alwaysAwake)
		gaps := map[string][]float64{}
		for range scaled(t, 20) {
			for _, s := range []subject{small, large} {
				r.shell(s.name, "date >>/changes") // an unchanged disk would have nothing to seal
				time.Sleep(settling)
				gaps[s.name] = append(gaps[s.name], r.checkpoint(s.name).ResumeGapMS)
				r.counted(s.name, check.Get(s.get(t.Context()))(t))
			}
		}
		tb := newTargets("Checkpoints of a quiet 256 MiB guest (" + r.where() + ")")
		one, hundred := spread(gaps[small.name]), spread(gaps[large.name])
		tb.judge("`resume_gap_ms`, 1 GiB disk, p50 / p99", one.pair(), "at most 25", one.P50 <= 25)
		tb.judge("`resume_gap_ms`, 100 GiB disk, p50 / p99", hundred.pair(), "at most 25", hundred.P50 <= 25)
		tb.judge("100 GiB ÷ 1 GiB", quotient(hundred.P50, one.P50), "the same (at most 1.2)", hundred.P50 <= 1.2*one.P50)

		// Random bytes are slow to make in a guest, and the old data may as well repeat.
		const piece, fresh = 10_000_000, 100_000_000
		pieces := scaled(t, 400)
		r.shell(large.name, fmt.Sprintf("head -c %d /dev/urandom >/piece; for i in $(seq %d); do cat /piece; done >/old; sync", piece, pieces))
		r.checkpoint(large.name)
		r.shell(large.name, fmt.Sprintf("dd if=/dev/urandom of=/new bs=1000000 count=%d iflag=fullblock conv=fsync", fresh/1_000_000))
		taken := r.checkpoint(large.name)
		if taken.DiskBytes < fresh {
			t.Errorf("the checkpoint has %d bytes of the %d that were written", taken.DiskBytes, fresh)
		}
		tb.atMost(fmt.Sprintf("disk data after writing 100 MB, with %.2f GB there", float64(pieces*piece)/1e9), float64(taken.DiskBytes)/1e6, 105, "MB")
		publish(t, tb)
	})
}

// untilAnswer times an act and the request that follows it.
func (r *rig) untilAnswer(name string, act func()) sample {
	r.t.Helper()
	time.Sleep(settling)
	start := time.Now()
	act()
	return check.Get(getSince(r.t.Context(), wakeTransport(), r.URL(name, "/"), start))(r.t)
}

func TestBenchCopies(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		ctx, parent := t.Context(), r.deploy("go", goExample)
		for i := range scaled(t, 20) {
			_, wake := r.cycle(parent, app.Hibernated)
			r.keep("", "wake", wake)
			fork, created := fmt.Sprint("fork-", i), fmt.Sprint("created-", i)
			r.counts[fork], r.counts[created] = r.counts[parent.name], 0
			r.keep("", "fork", r.counted(fork, r.untilAnswer(fork, func() { check.Get(r.api.Fork(ctx, parent.name, fork))(t) })))
			check.OK(t, r.subject(fork).sleep(ctx, app.Hibernated))
			r.keep("", "create", r.counted(created, r.untilAnswer(created, func() {
				if made := check.Get(r.api.Create(ctx, created, parent.name))(t); made.DiskBytes != 0 {
					t.Errorf("an app that never ran has %d bytes of its own", made.DiskBytes)
				}
			})))
			check.OK(t, r.subject(created).sleep(ctx, app.Hibernated))
		}
		tb := newTargets("Copies of the Go example, in wakes from hibernated, by p50 (" + r.where() + ")")
		tb.ratio("`fork` of a running app to the child's first answer", r.p50("", "fork"), r.p50("", "wake"), 2)
		tb.ratio("`create` to first answer", r.p50("", "create"), r.p50("", "wake"), 1.5)
		publish(t, tb)
	})
}

// diskJob is a script, and how to read a rate from what it prints.
type diskJob struct {
	name, script string
	rate         func(t *testing.T, output string) float64
}

const asPostgres = `PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; cd /bench
pg() { setpriv --reuid postgres --regid postgres --clear-groups "$@"; }
start() { pg pg_ctl -D db -l log -t 300 -o '-k /bench -h ""' start; }
`

func diskJobs(t *testing.T) (prepare string, jobs []diskJob) {
	fio := func(name, options string) diskJob {
		script := fmt.Sprintf("fio --name=job --filename=/bench/file --size=%dM --direct=1 --ioengine=libaio --iodepth=16 --output-format=json %s", scaled(t, 256), options)
		return diskJob{name, script, func(t *testing.T, output string) float64 {
			var result struct {
				Jobs []struct{ Read, Write struct{ IOPS float64 } }
			}
			check.OK(t, json.Unmarshal([]byte(output), &result))
			return result.Jobs[0].Read.IOPS + result.Jobs[0].Write.IOPS
		}}
	}
	pgbench := diskJob{"pgbench, 4 clients, transactions a second", asPostgres + "start; pg pgbench -h /bench -c 4 -T 5 postgres; pg pg_ctl -D db stop",
		func(t *testing.T, output string) float64 {
			match := regexp.MustCompile(`tps = ([0-9.]+)`).FindStringSubmatch(output)
			if match == nil {
				t.Fatalf("pgbench printed no rate: %s", output)
			}
			return check.Get(strconv.ParseFloat(match[1], 64))(t)
		}}
	prepare = "install -d -o postgres /bench\n" + fio("", "--rw=write --bs=1M --end_fsync=1").script + "\n" + asPostgres +
		fmt.Sprintf("pg initdb --no-locale db; start; pg pgbench -h /bench -i -s %d postgres; pg pg_ctl -D db stop; sync", scaled(t, 2))
	const forAWhile = " --time_based --runtime=3"
	return prepare, []diskJob{
		fio("fio, 4 KiB random reads a second", "--rw=randread --bs=4k"+forAWhile),
		fio("fio, 4 KiB random writes a second", "--rw=randwrite --bs=4k --end_fsync=1"+forAWhile),
		fio("fio, 1 MiB sequential writes a second", "--rw=write --bs=1M --end_fsync=1"+forAWhile),
		pgbench,
	}
}

func (q *plainQEMU) shell(script string) string {
	q.t.Helper()
	steps := q.img.steps()
	process := steps[len(steps)-1].Process
	process.Argv = []string{"sh", "-ec", script}
	var out, stderr strings.Builder
	if exit := check.Get(q.guest.Run(q.t.Context(), process, guest.Stdio{Out: &out, Err: &stderr}))(q.t); exit != 0 {
		q.t.Fatalf("exit status %d in plain QEMU: %s%s", exit, &out, &stderr)
	}
	return out.String()
}

func TestBenchGuestDisk(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		s := r.counter("disk", string(check.Get(os.ReadFile("testdata/disk/torpor.toml"))(t)))
		systems := []func(script string) string{
			func(script string) string { return r.shell(s.name, script) },
			newPlainQEMU(t, r.image(s.name), r.onKVM()).shell,
		}
		prepare, jobs := diskJobs(t)
		for _, run := range systems {
			run(prepare)
		}
		tb := newTargets("The guest's disk: Torpor ÷ a raw file in plain QEMU, by median (" + r.where() + ")")
		for _, job := range jobs {
			rates := make([][]float64, len(systems))
			for range scaled(t, 3) {
				for i, run := range systems {
					rates[i] = append(rates[i], job.rate(t, run(job.script)))
				}
			}
			ours, raw := spread(rates[0]).P50, spread(rates[1]).P50
			tb.judge(job.name, fmt.Sprintf("%.2f (%.0f ÷ %.0f)", ours/raw, ours, raw), "at least level", ours >= raw)
		}
		publish(t, tb)
	})
}
