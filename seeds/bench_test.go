package seeds

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"torpor/internal/check"
)

// machineCode is data that compresses like a guest's memory: this program, with each block made unique.
type machineCode struct {
	code []byte
	salt uint64
}

func newMachineCode(b *testing.B) *machineCode {
	code, err := os.ReadFile("/proc/self/exe")
	check.OK(b, err)
	return &machineCode{code: code[:len(code)&^(blockSize-1)]}
}

func (m *machineCode) ReadAt(p []byte, off int64) (int, error) {
	for i := 0; i < len(p); i += blockSize {
		at := off + int64(i)
		copy(p[i:i+blockSize], m.code[at%int64(len(m.code)):])
		binary.LittleEndian.PutUint64(p[i:], m.salt<<40+uint64(at))
	}
	return len(p), nil
}

func (m *machineCode) source(size int64) Source {
	m.salt++
	return Source{Name: "f", Size: size, Changed: []Extent{{0, size}}, Data: m}
}

func BenchmarkPut_130MB(b *testing.B) {
	s, code := inDirectory(b).open(b), newMachineCode(b)
	b.SetBytes(130 << 20)
	for b.Loop() {
		_, stats := putStats(b, s, code.source(130<<20))
		b.ReportMetric(float64(stats.NewBytes)/1e6, "MB-stored")
	}
}

func BenchmarkPut_8BlocksOn4GB(b *testing.B) {
	// A blank page with a number on it compresses at once, and makes as many chunks as any other.
	s, code := inDirectory(b).open(b, func(c *Config) { c.CacheBytes = 64 << 20 }), &machineCode{code: make([]byte, blockSize)}
	base := mustPut(b, s, code.source(4<<30))
	for b.Loop() {
		src := code.source(4 << 30)
		src.Base, src.Changed = base, nil
		for i := range int64(8) {
			src.Changed = append(src.Changed, Extent{i << 29, blockSize})
		}
		_, stats := putStats(b, s, src)
		b.ReportMetric(float64(stats.NewBytes)/1e3, "kB-stored")
	}
}

func BenchmarkReader(b *testing.B) {
	const size = 64 << 20
	s := inDirectory(b).open(b)
	id, block := mustPut(b, s, newMachineCode(b).source(size)), make([]byte, blockSize)
	b.Run("cached ReadAt", func(b *testing.B) {
		r := open(b, s, id)
		b.ReportAllocs()
		for off := int64(0); b.Loop(); off = (off + 1237*blockSize) % size {
			if _, err := r.ReadAt(block, off); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("open, ReadAt, close", func(b *testing.B) {
		for b.Loop() {
			r, err := s.Reader(b.Context(), id, "f")
			check.OK(b, err)
			_, err = r.ReadAt(block, 0)
			check.OK(b, err)
			r.Close()
		}
	})
}

func BenchmarkRefs_10000(b *testing.B) {
	at := inDirectory(b)
	s := at.open(b)
	point(b, s, "apps/0", "")
	dir := filepath.Join(string(at), "refs/apps")
	for i := 1; i < 10000; i++ {
		check.OK(b, os.Link(dir+"/0.ref", fmt.Sprintf("%s/%d.ref", dir, i)))
	}
	for b.Loop() {
		if names, err := s.Refs(b.Context(), "apps/"); err != nil || len(names) != 10000 {
			b.Fatal(len(names), err)
		}
	}
}
