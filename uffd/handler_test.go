package uffd

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const mib = 1 << 20

type readerFunc func(p []byte, off int64) (int, error)

func (f readerFunc) ReadAt(p []byte, off int64) (int, error) { return f(p, off) }

func noise(size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func oneRegion(size int64) layout { return layout{Regions: []int64{size}, PageSize: smallPage} }

func randomExtents(random *rand.Rand, count int, size int64) []Extent {
	extents := make([]Extent, count)
	for i := range extents {
		off := random.Int64N(size/smallPage) * smallPage
		extents[i] = Extent{off, min(size-off, (1+random.Int64N(20))*smallPage)}
	}
	return extents
}

func bytesIn(extents []Extent) (total int64) {
	for _, e := range extents {
		total += e.Len
	}
	return total
}

func (v *vmm) wantContent(t *testing.T, want []byte, extents ...Extent) {
	t.Helper()
	var sum uint32
	for _, e := range extents {
		sum = crc32.Update(sum, crc32.IEEETable, want[e.Off:][:e.Len])
	}
	if v.do(order{Sum: extents}).Sum != sum {
		t.Fatal("the guest sees other content than it should")
	}
}

func TestHandler_GivesExactMemoryUnderPrefetchAndRemoval(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l, size := layout{PageSize: smallPage}, int64(0)
			for range 1 + random.IntN(100) {
				l.Regions = append(l.Regions, (1+random.Int64N(60))*smallPage)
				size += l.Regions[len(l.Regions)-1]
			}
			source, empty := noise(size), randomExtents(random, 20, size)
			for _, e := range empty {
				clear(source[e.Off:][:e.Len])
			}
			v := startVMM(t, l)
			v.serve(t, Config{Source: bytes.NewReader(source), Size: size, Zeros: empty[:10], Hot: randomExtents(random, 100, size)})

			removed := randomExtents(random, 30, size)
			v.do(order{Sum: randomExtents(random, 100, size), Remove: removed})
			want := slices.Clone(source)
			for _, e := range removed {
				clear(want[e.Off:][:e.Len])
			}
			v.wantContent(t, want, Extent{0, size})
		})
	}
}

func TestHandler_NeitherReadsNorAllocatesZeroPages(t *testing.T) {
	const size = 256 * mib
	v := startVMM(t, oneRegion(size))
	v.serve(t, Config{Size: size, Zeros: []Extent{{0, size / 2}}, Source: readerFunc(func(p []byte, off int64) (int, error) {
		if off < size/2 {
			t.Errorf("read at %d, which is known to be zero", off)
		}
		clear(p)
		return len(p), nil
	})})
	v.wantContent(t, make([]byte, size), Extent{size/2 - 32*mib, 64 * mib})
	status := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", v.cmd.Process.Pid))))
	var kib int
	must(fmt.Sscan(status[strings.Index(status, "RssAnon:")+len("RssAnon:"):], &kib))
	if kib > 30<<10 {
		t.Errorf("64 MiB of zeros made %d KiB resident", kib)
	}
}

func TestHandler_RecordsFaultsInOrderAndPrefetchesThem(t *testing.T) {
	source := noise(4 * mib)
	cfg := Config{Source: bytes.NewReader(source), Size: 4 * mib}
	// A lone page, a walk upwards and a walk downwards.
	used := []Extent{{3 * mib, smallPage}, {0, smallPage + neighbourhood}, {mib, smallPage}, {mib - neighbourhood, neighbourhood}}
	first := startVMM(t, oneRegion(cfg.Size))
	h := first.serve(t, cfg)
	first.wantContent(t, source, used[0], Extent{0, 2 * smallPage}, used[2], Extent{mib - smallPage, smallPage})
	if cfg.Hot = h.WorkingSet(); !slices.Equal(cfg.Hot, used) {
		t.Fatalf("recorded %v, want %v", cfg.Hot, used)
	}

	cfg.Hot = append(cfg.Hot, Extent{-mib, 5}, Extent{100 * mib, mib}) // from a damaged snapshot
	second := startVMM(t, oneRegion(cfg.Size))
	h = second.serve(t, cfg)
	<-h.fetched
	cfg.Hot = h.WorkingSet()
	ok(h.Close()) // from here on, a page that is not there reads as zeros
	second.wantContent(t, source, used...)
	if bytesIn(cfg.Hot) != bytesIn(used) {
		t.Errorf("the working set has become %v", cfg.Hot)
	}
}

func TestHandler_ServesFaultsWhileThePrefetchIsStuck(t *testing.T) {
	source, release := noise(2*mib), make(chan struct{})
	v := startVMM(t, oneRegion(2*mib))
	h := v.serve(t, Config{Size: 2 * mib, Hot: []Extent{{mib, smallPage}}, Source: readerFunc(func(p []byte, off int64) (int, error) {
		if off == mib {
			<-release
		}
		return copy(p, source[off:]), nil
	})})
	v.wantContent(t, source, Extent{0, mib / 2})

	v.do(order{Remove: []Extent{{mib, smallPage}}})
	close(release)
	<-h.fetched
	v.wantContent(t, make([]byte, 2*mib), Extent{mib, smallPage})
}

func TestHandler_RetriesAFailingSource(t *testing.T) {
	source := noise(mib)
	var calls atomic.Int32
	v := startVMM(t, oneRegion(mib))
	v.serve(t, Config{Size: mib, Source: readerFunc(func(p []byte, off int64) (int, error) {
		if calls.Add(1) <= 4 {
			return len(p) / 2, errors.New("the store is away")
		}
		return copy(p, source[off:]), nil
	})})
	v.wantContent(t, source, Extent{0, mib})
}

func TestHandler_ReportsASourceThatStaysDown(t *testing.T) {
	for cause, source := range map[string]readerFunc{
		"the store is away": func([]byte, int64) (int, error) { return 0, errors.New("the store is away") },
		"no data for":       func([]byte, int64) (int, error) { <-t.Context().Done(); return 0, os.ErrClosed },
	} {
		failure := make(chan error)
		v := startVMM(t, oneRegion(mib))
		v.serve(t, Config{Source: source, Size: mib, Deadline: 30 * time.Millisecond, Failed: func(err error) { failure <- err }})
		ok(v.orders.Encode(order{Sum: []Extent{{0, smallPage}}}))
		if err := <-failure; !strings.Contains(err.Error(), cause) {
			t.Errorf("got %q, want %q in it", err, cause)
		}
		_ = v.cmd.Process.Kill()
		if v.results.Decode(new(result)) == nil {
			t.Error("the guest went on without its page")
		}
	}
}

func TestHandler_ServesHugePages(t *testing.T) {
	const size = 3 * hugePage
	probe, err := unix.Mmap(-1, 0, size, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_HUGETLB)
	if err != nil {
		t.Skip("this machine has no huge pages reserved (sysctl vm.nr_hugepages); make test-kvm's emulated one has")
	}
	ok(unix.Munmap(probe))
	source := noise(size)
	clear(source[hugePage:][:hugePage+mib])
	v := startVMM(t, layout{Regions: []int64{hugePage, 2 * hugePage}, PageSize: hugePage})
	v.serve(t, Config{Source: bytes.NewReader(source), Size: size, Zeros: []Extent{{hugePage, hugePage + mib}}, Hot: []Extent{{2*hugePage + mib, 1}}})
	v.wantContent(t, source, Extent{0, size})
}

func TestServe_RefusesAHandshakeWithoutAUserfaultfd(t *testing.T) {
	for _, rights := range [][]byte{nil, unix.UnixRights(0), unix.UnixRights(0, 1)} {
		conn, theirs := socketPair()
		ok(unix.Sendmsg(int(theirs.Fd()), []byte(`[{"size":4096,"page_size":4096}]`), rights, nil, 0))
		if _, err := Serve(conn, Config{Size: mib}); err == nil {
			t.Errorf("accepted with the rights %v", rights)
		}
		conn.Close()
		theirs.Close()
	}
}

func FuzzParseRegions(f *testing.F) {
	f.Add(`[{"base_host_virt_addr":8192,"size":4096,"offset":4096,"page_size":4096,"page_size_kib":4096}]`)
	f.Add(`[{"size":9223372036854771712,"offset":4096,"page_size":4096}]`)
	f.Add(`[{"size":4096,"offset":-4096,"page_size":4096}]`)
	f.Add(`[{"size":4096}]`)
	f.Add(`[]`)
	f.Fuzz(func(t *testing.T, text string) {
		regions, err := parseRegions(strings.NewReader(text), 4*mib)
		if err == nil && len(regions) == 0 {
			t.Error("accepted with no regions")
		}
		for _, r := range regions {
			if r.Offset < 0 || r.Size > 4*mib || r.Offset > 4*mib-r.Size || r.Size%r.PageSize != 0 {
				t.Errorf("accepted %+v", r)
			}
		}
	})
}
