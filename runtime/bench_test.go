package runtime_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/vmtest"
)

// BenchmarkWake reports the median of each stage of a wake and a sleep, with a full pool.
func BenchmarkWake(b *testing.B) {
	for _, memory := range []int64{256, 4096} {
		b.Run(fmt.Sprint(memory, "MiB"), func(b *testing.B) {
			host, spec, ctx := vmtest.Host(b), newSpec(b, memory*mib), b.Context()
			vm := boot(b, host, spec)
			snap := save(b, vm)
			vm.Kill()

			stages := map[string][]time.Duration{}
			stage := func(name string, do func() error) {
				began := time.Now()
				check.OK(b, do())
				stages[name] = append(stages[name], time.Since(began))
			}
			var pausedKiB float64
			for b.Loop() {
				b.StopTimer()
				check.OK(b, spec.Memory.Flush())
				time.Sleep(250 * time.Millisecond) // an idle server, as before a real wake
				b.StartTimer()
				stage("restore", func() (err error) { vm, err = host.Restore(ctx, spec, snap); return err })
				stage("resume", func() error { return vm.Resume(ctx) })
				stage("refresh", func() error { return vm.Refresh(ctx) })
				b.StopTimer()
				vm.Served()
				time.Sleep(150 * time.Millisecond)
				stage("pause", func() error { return vm.Pause(ctx) })
				stage("save", func() (err error) { snap, err = vm.Save(ctx); return err })
				_, _ = fmt.Sscan(statusField(b, vm.PID(), "RssAnon"), &pausedKiB)
				stage("kill", func() error { vm.Kill(); return nil })
				b.StartTimer()
			}
			for name, times := range stages {
				slices.Sort(times)
				b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-ms")
			}
			b.ReportMetric(pausedKiB/1024, "paused-MiB")
			b.ReportMetric(float64(len(snap.State)), "state-B")
		})
	}
}
