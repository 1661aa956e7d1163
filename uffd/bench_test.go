package uffd

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/loopholelabs/userfaultfd-go/pkg/mapper"
	"golang.org/x/sys/unix"
)

const (
	benchMemory     = 256 * mib
	benchWorkingSet = 30 * mib
)

// scatter draws a working set of runs of 1 to longest pages, in random order.
func scatter(longest int64) (set []Extent) {
	random := rand.New(rand.NewPCG(1, 2))
	var total int64
	cell := longest * smallPage
	for _, i := range random.Perm(int(benchMemory / cell)) {
		length := min((1+random.Int64N(longest))*smallPage, benchWorkingSet-total)
		set = append(set, Extent{int64(i) * cell, length})
		if total += length; total == benchWorkingSet {
			break
		}
	}
	return set
}

// BenchmarkWorkingSet times a second process that touches 30 MiB scattered over 256, from a
// file in the page cache. A prefetch starts with the guest, as it does at a wake.
func BenchmarkWorkingSet(b *testing.B) {
	path := filepath.Join(b.TempDir(), "memory")
	ok(os.WriteFile(path, noise(benchMemory), 0o600))
	file := must(os.Open(path))
	defer file.Close()
	b.Run("runs-of-1-to-16-pages", func(b *testing.B) { benchmarkHandlers(b, file, scatter(16)) })
	b.Run("single-pages", func(b *testing.B) { benchmarkHandlers(b, file, scatter(1)) })
}

func benchmarkHandlers(b *testing.B, file *os.File, set []Extent) {
	cfg := Config{Source: file, Size: benchMemory}
	learner := startVMM(b, oneRegion(benchMemory))
	h := learner.serve(b, cfg)
	learner.do(order{Touch: set})
	recorded := cfg
	recorded.Hot = h.WorkingSet()
	learner.kill()

	run := func(name string, l layout, serve func(*vmm)) {
		b.Run(name, func(b *testing.B) {
			var total time.Duration
			for b.Loop() {
				v := startVMM(b, l)
				v.do(order{})
				start := time.Now()
				serve(v)
				total += time.Since(start) + v.do(order{Touch: set}).Took
				v.kill()
			}
			b.ReportMetric(float64(total)/float64(b.N), "ns/op")
		})
	}
	run("userfaultfd-go", oneRegion(benchMemory), func(v *vmm) {
		regions, uffd, err := receive(v.conn, benchMemory)
		ok(err)
		fd := must(unix.Dup(int(uffd.Fd())))
		uffd.Close()
		go func() { // it has no way to stop, and returns when a signal interrupts it
			for {
				_ = mapper.Handle(mapper.UFFD(fd), uintptr(regions[0].Address), file)
			}
		}()
	})
	run("faults", oneRegion(benchMemory), func(v *vmm) { v.serve(b, cfg) })
	run("prefetch", oneRegion(benchMemory), func(v *vmm) { v.serve(b, recorded) })
	run("mapping", layout{Regions: []int64{benchMemory}, File: file.Name()}, func(*vmm) {})
}
