package overlay

import (
	"path/filepath"
	"testing"
	"time"

	"torpor/internal/check"
)

// eachSize benchmarks a file that has data in every page of its map, in several layers.
func eachSize(b *testing.B, run func(b *testing.B, f *File, dir string)) {
	for name, size := range map[string]int64{"1GiB": 1 << 30, "100GiB": 100 << 30} {
		b.Run(name, func(b *testing.B) {
			dir := b.TempDir()
			f := mustCreate(b, dir, nil, size)
			for layer := range int64(3) {
				seal(b, f).Release()
				for off := layer * BlockSize; off < size; off += pageBlocks * BlockSize {
					put(b, f, []byte("data"), off)
				}
			}
			check.OK(b, f.Flush())
			run(b, f, dir)
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	eachSize(b, func(b *testing.B, _ *File, dir string) {
		for b.Loop() {
			f, err := Open(dir, nil)
			check.OK(b, err)
			check.OK(b, f.Close())
		}
	})
}

func BenchmarkCreate(b *testing.B) {
	dir := b.TempDir()
	for i := uint64(0); b.Loop(); i++ {
		f, err := Create(filepath.Join(dir, nodeName(i)), nil, 100<<30)
		check.OK(b, err)
		check.OK(b, f.Close())
	}
}

// BenchmarkSeal reports seal-ns/op: the rest is what precedes and follows the pause.
func BenchmarkSeal(b *testing.B) {
	eachSize(b, func(b *testing.B, f *File, _ string) {
		var sealing time.Duration
		for b.Loop() {
			put(b, f, []byte("x"), 0)
			check.OK(b, f.PrepareSeal())
			start := time.Now()
			z, err := f.Seal()
			sealing += time.Since(start)
			check.OK(b, err)
			z.Release()
			check.OK(b, f.Flatten(b.Context()))
		}
		b.ReportMetric(float64(sealing)/float64(b.N), "seal-ns/op")
	})
}

// BenchmarkFlush writes 64 scattered new blocks, and flushes them.
func BenchmarkFlush(b *testing.B) {
	eachSize(b, func(b *testing.B, f *File, _ string) {
		block := noise(1, BlockSize)
		for off := int64(0); b.Loop(); {
			for range 64 {
				off = (off + 3*BlockSize) % f.Size()
				put(b, f, block, off)
			}
			check.OK(b, f.Flush())
		}
	})
}

func BenchmarkLink(b *testing.B) {
	eachSize(b, func(b *testing.B, f *File, _ string) {
		dir, z := b.TempDir(), seal(b, f)
		for i := uint64(0); b.Loop(); i++ {
			check.OK(b, z.Link(filepath.Join(dir, nodeName(i))))
		}
	})
}

// BenchmarkWakeAndSleep reports the front end's part of each, for a file that is cached.
func BenchmarkWakeAndSleep(b *testing.B) {
	fe, f, v := mount(b), mustCreate(b, b.TempDir(), nil, 256*mib), startVMM(b)
	spent := map[string]time.Duration{}
	timed := func(name string, step func()) {
		start := time.Now()
		step()
		spent[name] += time.Since(start)
	}
	for b.Loop() {
		var d *Dir
		timed("attach+open", func() {
			d = attach(b, fe, f)
			v.do("Open", Call{Path: filepath.Join(d.Path(), fileName)})
		})
		v.do("Scatter", Call{Len: 1000})
		timed("sync-1000-pages", func() { check.OK(b, d.Sync(fileName)) })
		timed("flush", func() { check.OK(b, f.Flush()) })
		v.do("Close", Call{})
		timed("close", d.Close)
	}
	for name, total := range spent {
		b.ReportMetric(float64(total.Microseconds())/float64(b.N), name+"-µs/op")
	}
}

// BenchmarkDirtyMemory stores to 256 MiB of a shared mapping, and writes it back.
func BenchmarkDirtyMemory(b *testing.B) {
	d, v := runVMM(b, mount(b), mustCreate(b, b.TempDir(), nil, 256*mib), 0)
	b.SetBytes(256 * mib)
	var syncing time.Duration
	for b.Loop() {
		v.do("Store", Call{Len: 256 * mib, Data: noise(1, BlockSize)})
		start := time.Now()
		check.OK(b, d.Sync(fileName))
		syncing += time.Since(start)
	}
	b.ReportMetric(float64(syncing.Milliseconds())/float64(b.N), "sync-ms/op")
}
