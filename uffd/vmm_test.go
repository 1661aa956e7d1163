package uffd

import (
	"encoding/json"
	"hash/crc32"
	"net"
	"os"
	"os/exec"
	"runtime/debug"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/loopholelabs/userfaultfd-go/pkg/constants"
	"golang.org/x/sys/unix"
)

// The tests' VMM is this program run again: it maps memory, does Firecracker's handshake on
// descriptor 3, and then obeys the orders on its standard input.
const layoutVariable = "TORPOR_TEST_VMM_LAYOUT"

func TestMain(m *testing.M) {
	if text := os.Getenv(layoutVariable); text != "" {
		var l layout
		ok(json.Unmarshal([]byte(text), &l))
		actAsVMM(l)
		return
	}
	os.Exit(m.Run())
}

type layout struct {
	Regions  []int64 // sizes
	PageSize int64
	File     string // mapped privately, in place of userfaultfd
}

// order lists ranges of the source. Its parts run side by side.
type order struct {
	Sum    []Extent // checksummed
	Touch  []Extent // one byte of each page is read, and in every third page written
	Remove []Extent
}

type result struct {
	Sum  uint32
	Took time.Duration
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func actAsVMM(l layout) {
	debug.SetGCPercent(-1) // a collection would wait for the threads that are in a fault
	memory := mapRegions(l)
	pages := func(extents []Extent, visit func(page []byte, n int64)) {
		for _, e := range extents {
			for off := e.Off; off < e.Off+e.Len; off += smallPage {
				i, within := 0, off
				for ; within >= l.Regions[i]; i++ {
					within -= l.Regions[i]
				}
				visit(memory[i][within:][:smallPage], off/smallPage)
			}
		}
	}
	orders, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for o := (order{}); orders.Decode(&o) == nil; o = (order{}) {
		var r result
		var remover sync.WaitGroup
		remover.Go(func() {
			pages(o.Remove, func(page []byte, _ int64) { ok(unix.Madvise(page, unix.MADV_DONTNEED)) })
		})
		start := time.Now()
		pages(o.Sum, func(page []byte, _ int64) { r.Sum = crc32.Update(r.Sum, crc32.IEEETable, page) })
		pages(o.Touch, func(page []byte, n int64) {
			if r.Sum += uint32(page[0]); n%3 == 0 {
				page[0]++
			}
		})
		r.Took = time.Since(start)
		remover.Wait()
		ok(results.Encode(r))
	}
}

func mapRegions(l layout) (memory [][]byte) {
	const readWrite, featureRemove = unix.PROT_READ | unix.PROT_WRITE, 1 << 3
	if l.File != "" {
		return [][]byte{must(unix.Mmap(must(unix.Open(l.File, unix.O_RDONLY, 0)), 0, int(l.Regions[0]), readWrite, unix.MAP_PRIVATE))}
	}
	fd, _, errno := unix.Syscall(constants.NR_userfaultfd, unix.O_CLOEXEC|unix.O_NONBLOCK, 0, 0)
	if errno != 0 {
		panic("userfaultfd needs root: " + errno.Error())
	}
	api := constants.NewUffdioAPI(constants.UFFD_API, featureRemove)
	ok(ioctl(fd, constants.UFFDIO_API, unsafe.Pointer(&api)))
	flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	if l.PageSize == hugePage {
		flags |= unix.MAP_HUGETLB
	}
	var regions []region
	var offset int64
	for _, size := range l.Regions {
		mapping := must(unix.Mmap(-1, 0, int(size), readWrite, flags))
		address := uint64(uintptr(unsafe.Pointer(&mapping[0])))
		register := constants.NewUffdioRegister(constants.CULong(address), constants.CULong(size), constants.UFFDIO_REGISTER_MODE_MISSING)
		ok(ioctl(fd, constants.UFFDIO_REGISTER, unsafe.Pointer(&register)))
		memory, regions = append(memory, mapping), append(regions, region{address, size, offset, l.PageSize})
		offset += size
	}
	ok(unix.Sendmsg(3, must(json.Marshal(regions)), unix.UnixRights(int(fd)), nil, 0))
	ok(unix.Close(int(fd)))
	return memory
}

type vmm struct {
	cmd     *exec.Cmd
	conn    *net.UnixConn
	orders  *json.Encoder
	results *json.Decoder
}

func socketPair() (*net.UnixConn, *os.File) {
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	ours := os.NewFile(uintptr(fds[0]), "handshake")
	defer ours.Close()
	return must(net.FileConn(ours)).(*net.UnixConn), os.NewFile(uintptr(fds[1]), "handshake")
}

func startVMM(t testing.TB, l layout) *vmm {
	conn, theirs := socketPair()
	defer theirs.Close()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), layoutVariable+"="+string(must(json.Marshal(l))), "GOMAXPROCS=4", "GODEBUG=asyncpreemptoff=1")
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirs}, os.Stderr
	v := &vmm{cmd, conn, json.NewEncoder(must(cmd.StdinPipe())), json.NewDecoder(must(cmd.StdoutPipe()))}
	ok(cmd.Start())
	t.Cleanup(v.kill)
	return v
}

func (v *vmm) kill() {
	_ = v.cmd.Process.Kill()
	_ = v.cmd.Wait()
	v.conn.Close()
}

func (v *vmm) do(o order) (r result) {
	ok(v.orders.Encode(o))
	ok(v.results.Decode(&r))
	return r
}

func (v *vmm) serve(t testing.TB, cfg Config) *Handler {
	if cfg.Failed == nil {
		cfg.Failed = func(err error) { panic(err) }
	}
	h := must(Serve(v.conn, cfg))
	t.Cleanup(func() { h.Close() })
	return h
}
