package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"torpor/internal/check"
)

// shifted is data that starts at an offset, after zeros.
type shifted struct {
	start int64
	data  []byte
}

func (s shifted) ReadAt(p []byte, off int64) (int, error) {
	return bytes.NewReader(s.data).ReadAt(p, off-s.start)
}

type sealed struct {
	frozen *Frozen
	seq    uint64
	want   []byte
}

// A model drives a File and a byte slice together. The slice is the File's end, from start on.
type model struct {
	t      *testing.T
	random *rand.Rand
	disk   *simDisk
	base   io.ReaderAt
	start  int64
	path   string
	file   *File

	want     []byte
	possible [][]byte // what a power cut may leave, sector by sector
	// inherited is set while the page cache may hold writes that an earlier File never flushed.
	inherited bool
	seals     []sealed
	others    map[string][]byte // overlays that must not change
	linking   string            // the one of them that may not exist yet
	links     int
	failing   string // a label whose next operation fails
	failed    bool
}

func newModel(t *testing.T, seed uint64, labels map[string]bool) *model {
	m := &model{t: t, random: rand.New(rand.NewPCG(seed, 1)), disk: newSimDisk(), path: "first", others: map[string][]byte{}}
	m.start = []int64{0, (pageBlocks - 5) * BlockSize, (wordBlocks - 5) * BlockSize}[seed%3]
	m.want = make([]byte, 8*BlockSize+m.random.IntN(4*BlockSize))
	if seed%4 != 0 {
		data := noise(seed, m.random.IntN(20*BlockSize))
		m.base = shifted{m.start, data}
		copy(m.want, data)
	}
	m.possible, m.linking = [][]byte{m.want}, m.path
	m.disk.before = func(label string) error {
		labels[label] = true
		m.cutPower(label)
		if label == m.failing {
			m.failing, m.failed = "", true
			return syscall.ENOSPC
		}
		return nil
	}
	var err error
	m.file, err = create(m.disk, m.path, m.base, m.start+int64(len(m.want)))
	check.OK(t, err)
	m.flush()
	m.linking = ""
	return m
}

func (m *model) read(f *File) []byte {
	p := bytes.Repeat([]byte{0xee}, int(f.Size()-m.start))
	_, err := f.ReadAt(p, m.start)
	check.OK(m.t, err)
	return p
}

// cutPower checks what a reboot would find now, and leaves the real disk running.
func (m *model) cutPower(label string) {
	after := m.disk.powerCut(m.random)
	look := func(path string, verify func([]byte)) {
		f, err := open(after, path, m.base)
		if path == m.linking && errors.Is(err, fs.ErrNotExist) {
			return
		} else if err != nil {
			m.t.Fatalf("%s after a cut at %q: %v", path, label, err)
		}
		verify(m.read(f))
	}
	look(m.path, func(got []byte) { m.checkPossible("after a cut at "+label, got) })
	for path, want := range m.others {
		look(path, func(got []byte) { same(m.t, path+" after a cut at "+label, got, want) })
	}
}

func (m *model) checkPossible(when string, got []byte) {
	if !slices.ContainsFunc(m.possible, func(p []byte) bool { return len(p) == len(got) }) {
		m.t.Fatalf("%s: impossible size %d", when, len(got))
	}
	for at := 0; at < len(got); at += sector {
		part := got[at:min(at+sector, len(got))]
		// A Grow that failed may yet have happened, and added zeros to any version.
		matches := func(p []byte) bool {
			known := p[min(at, len(p)):min(at+len(part), len(p))]
			return len(known) > 0 && bytes.HasPrefix(part, known) && isZero(part[len(known):])
		}
		if !slices.ContainsFunc(m.possible, matches) {
			m.t.Fatalf("%s: the sector at %d was never written so", when, at)
		}
	}
}

// succeeded allows only the failure that was injected.
func (m *model) succeeded(err error) bool {
	if err != nil && (!m.failed || !errors.Is(err, syscall.ENOSPC)) {
		m.t.Fatal(err)
	}
	return err == nil
}

// expect runs a change that leads to next, or part of the way if it fails.
func (m *model) expect(next []byte, change func() error) {
	m.possible = append(m.possible, next)
	if m.succeeded(change()) {
		m.want = next
	} else {
		m.adopt()
	}
}

func (m *model) adopt() {
	m.want = m.read(m.file)
	m.checkPossible("after a failure", m.want)
	m.possible = append(m.possible, m.want)
}

func (m *model) span() (off, n int) {
	off, n = m.random.IntN(len(m.want)), m.random.IntN(5*BlockSize)
	if m.random.IntN(2) == 0 {
		off, n = off/BlockSize*BlockSize, n/BlockSize*BlockSize
	}
	return off, min(n, len(m.want)-off)
}

func (m *model) write() {
	off, n := m.span()
	next, data := slices.Clone(m.want), noise(m.random.Uint64(), n)
	if n > 0 && m.random.IntN(3) == 0 {
		clear(data[m.random.IntN(n)/2:][:n/2])
	}
	copy(next[off:], data)
	m.expect(next, func() error {
		_, err := m.file.WriteAt(data, m.start+int64(off))
		m.inherited = m.inherited && (err != nil || !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }))
		return err
	})
}

func (m *model) zero() {
	off, n := m.span()
	next := slices.Clone(m.want)
	clear(next[off:][:n])
	m.expect(next, func() error { return m.file.Zero(m.start+int64(off), int64(n)) })
}

func (m *model) grow() {
	next := append(slices.Clone(m.want), make([]byte, m.random.IntN(2*BlockSize))...)
	m.expect(next, func() error { return m.file.Grow(m.start + int64(len(next))) })
}

func (m *model) flush() {
	if m.succeeded(m.file.Flush()) && !m.inherited {
		m.possible = [][]byte{m.want}
	}
}

func (m *model) seal() {
	if m.random.IntN(2) == 0 {
		m.succeeded(m.file.PrepareSeal())
	}
	z, err := m.file.Seal()
	if !m.succeeded(err) {
		return
	}
	if m.seals = append(m.seals, sealed{z, m.file.Seq(), m.want}); len(m.seals) > 3 {
		m.seals[0].frozen.Release()
		m.seals = m.seals[1:]
	}
}

func (m *model) flatten() { m.succeeded(m.file.Flatten(m.t.Context())) }

func (m *model) link() {
	if len(m.seals) == 0 {
		return
	}
	for path := range m.others {
		delete(m.others, path)
		delete(m.disk.dirs, path)
	}
	s := m.seals[m.random.IntN(len(m.seals))]
	m.links++
	path := fmt.Sprint("link", m.links)
	m.others[path], m.linking = s.want, path
	if !m.succeeded(s.frozen.Link(path)) {
		delete(m.others, path)
		return
	}
	m.linking = ""
	if m.random.IntN(4) > 0 || !m.succeeded(m.file.Flush()) || m.inherited {
		return
	}
	// Go on with the fork, and watch the parent.
	m.close()
	m.others = map[string][]byte{m.path: m.want}
	m.path, m.possible = path, [][]byte{s.want}
	m.open()
	if m.file.Seq() != s.seq {
		m.t.Fatalf("Seq is %d after Link, was %d", m.file.Seq(), s.seq)
	}
}

func (m *model) close() {
	for _, s := range m.seals {
		s.frozen.Release()
	}
	m.seals = nil
	check.OK(m.t, m.file.Close())
	if m.disk.open != 0 {
		m.t.Fatalf("%d files are still open", m.disk.open)
	}
}

func (m *model) open() {
	var err error
	m.file, err = open(m.disk, m.path, m.base)
	check.OK(m.t, err)
	m.adopt()
}

func (m *model) reopen() {
	m.close()
	m.inherited = true
	if m.random.IntN(2) == 0 {
		after := m.disk.powerCut(m.random)
		after.before, m.disk, m.inherited = m.disk.before, after, false
	}
	m.open()
}

// checkChanges holds Changed and Zeros to what an upload relies on.
func (m *model) checkChanges() {
	for _, s := range m.seals {
		rebuilt := append(slices.Clone(s.want), make([]byte, len(m.want)-len(s.want))...)
		for _, e := range m.file.Changed(s.seq) {
			copy(rebuilt[e.Off-m.start:][:e.Len], m.want[e.Off-m.start:])
		}
		for _, e := range m.file.Zeros() {
			clear(rebuilt[e.Off-m.start:][:e.Len])
		}
		same(m.t, "a seal and the changes since", rebuilt, m.want)
	}
}

func TestFileMatchesAByteSliceThroughPowerCutsAndFailures(t *testing.T) {
	failable := []string{
		"write data", "write map", "punch data", "create layer", "size layer", "grow layer", "link layer", "merge data",
		"write manifest", "sync manifest", "install manifest", "sync manifest name", "remove layer", "sync directory name",
	}
	labels := map[string]bool{}
	for seed := range uint64(32) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := newModel(t, seed, labels)
			steps := []func(){m.write, m.write, m.write, m.write, m.zero, m.zero, m.flush, m.seal, m.seal, m.flatten, m.link}
			for i := range 120 {
				if seed%2 == 1 && m.random.IntN(3) == 0 {
					m.failing = failable[m.random.IntN(len(failable))]
				}
				step := steps[m.random.IntN(len(steps))]
				if i%8 == 7 {
					step = []func(){m.grow, m.reopen}[m.random.IntN(2)]
				}
				m.failed = false
				step()
				same(t, "content", m.read(m.file), m.want)
				m.checkChanges()
				m.cutPower("the end of a step")
			}
			m.close()
		})
	}
	for _, label := range append(failable, "sync copy", "sync map", "remove stray") {
		if !labels[label] {
			t.Errorf("the power was never cut at %q", label)
		}
	}
}
