package overlay

import (
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
)

const sector = 512

// simDisk is a disk that promises only what POSIX does: after a power cut, any subset of the
// changes that were not synced has happened, and writes tear between sectors.
type simDisk struct {
	dirs   map[string]*simDir
	before func(label string) error // called ahead of each change, which it may fail
	open   int                      // files and directories not closed
}

func newSimDisk() *simDisk {
	return &simDisk{dirs: map[string]*simDir{}, before: func(string) error { return nil }}
}

// journal is a state, its durable version, and the changes between them.
type journal[S interface{ Clone() S }] struct {
	now, durable S
	pending      []func(S)
}

func (j *journal[S]) apply(change func(S)) {
	change(j.now)
	j.pending = append(j.pending, change)
}

func (j *journal[S]) commit() { j.durable, j.pending = j.now.Clone(), nil }

func (j *journal[S]) cut(survives func() bool) journal[S] {
	s := j.durable.Clone()
	for _, change := range j.pending {
		if survives() {
			change(s)
		}
	}
	return journal[S]{now: s, durable: s.Clone()}
}

type simNames map[string]*simFile

func (n simNames) Clone() simNames { return maps.Clone(n) }

type simData struct {
	size    int64
	sectors map[int64][]byte // never modified
}

func (d *simData) Clone() *simData { return &simData{d.size, maps.Clone(d.sectors)} }

type simDir struct {
	journal[simNames]
	disk  *simDisk
	named bool
}

type simFile struct {
	journal[*simData]
	disk *simDisk
}

// powerCut returns what a reboot might find.
func (d *simDisk) powerCut(random *rand.Rand) *simDisk {
	odds := []float64{0, 0.5, 0.5, 0.9, 1}[random.IntN(5)]
	survives := func() bool { return random.Float64() < odds }
	after, files := newSimDisk(), map[*simFile]*simFile{}
	for _, path := range slices.Sorted(maps.Keys(d.dirs)) {
		if !d.dirs[path].named && !survives() {
			continue
		}
		dir := &simDir{journal: d.dirs[path].cut(survives), disk: after, named: true}
		for _, name := range slices.Sorted(maps.Keys(dir.now)) {
			f := dir.now[name]
			if files[f] == nil {
				files[f] = &simFile{f.cut(survives), after}
			}
			dir.now[name] = files[f]
		}
		dir.commit()
		after.dirs[path] = dir
	}
	return after
}

func (d *simDisk) do(label string, change func()) error {
	err := d.before(label)
	if err == nil {
		change()
	}
	return err
}

func (d *simDisk) makeDir(label, path string) error {
	return d.do(label, func() {
		if d.dirs[path] == nil {
			d.dirs[path] = &simDir{journal: journal[simNames]{now: simNames{}, durable: simNames{}}, disk: d}
		}
	})
}

func (d *simDisk) openDir(path string) (directory, error) {
	if d.dirs[path] == nil {
		return nil, fs.ErrNotExist
	}
	d.open++
	return d.dirs[path], nil
}

func (d *simDir) list() ([]string, error) { return slices.Sorted(maps.Keys(d.now)), nil }

func (d *simDir) open(name string) (diskFile, error) {
	if d.now[name] == nil {
		return nil, fs.ErrNotExist
	}
	d.disk.open++
	return d.now[name], nil
}

func (d *simDir) change(label string, change func(simNames)) error {
	return d.disk.do(label, func() { d.apply(change) })
}

func (d *simDir) create(label, name string) (diskFile, error) {
	f := &simFile{disk: d.disk}
	f.now = &simData{sectors: map[int64][]byte{}}
	f.commit()
	if err := d.link(label, f, name); err != nil {
		return nil, err
	}
	return d.open(name)
}

func (d *simDir) link(label string, from diskFile, name string) error {
	return d.change(label, func(n simNames) { n[name] = from.(*simFile) })
}

func (d *simDir) rename(label, from, to string) error {
	f := d.now[from]
	return d.change(label, func(n simNames) { delete(n, from); n[to] = f })
}

func (d *simDir) remove(label, name string) error {
	return d.change(label, func(n simNames) { delete(n, name) })
}

func (d *simDir) sync(label string) error       { return d.disk.do(label, d.commit) }
func (d *simDir) syncParent(label string) error { return d.disk.do(label, func() { d.named = true }) }
func (d *simDir) Close() error                  { d.disk.open--; return nil }

func (f *simFile) ReadAt(p []byte, off int64) (int, error) {
	n := int(max(min(int64(len(p)), f.now.size-off), 0))
	clear(p)
	for at := off / sector * sector; at < off+int64(n); at += sector {
		if s := f.now.sectors[at]; s != nil {
			copy(p[max(at-off, 0):n], s[max(off-at, 0):])
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *simFile) extents(off, end int64) (found []Extent, _ error) {
	for _, at := range slices.Sorted(maps.Keys(f.now.sectors)) {
		if at >= off && at < end {
			found = append(found, Extent{at / BlockSize * BlockSize, BlockSize})
		}
	}
	return slices.Compact(found), nil
}

func (f *simFile) write(label string, p []byte, off int64) error {
	return f.disk.do(label, func() {
		end := off + int64(len(p))
		for at := off / sector * sector; at < end; at += sector {
			s := make([]byte, sector)
			copy(s, f.now.sectors[at])
			copy(s[max(off-at, 0):], p[max(at-off, 0):])
			f.apply(func(d *simData) { d.sectors[at] = s })
		}
		if end > f.now.size {
			f.apply(func(d *simData) { d.size = end })
		}
	})
}

func (f *simFile) copyFrom(label string, from diskFile, e Extent) error {
	p := make([]byte, e.Len)
	if _, err := from.ReadAt(p, e.Off); err != nil {
		return err
	}
	return f.write(label, p, e.Off)
}

func (f *simFile) punch(label string, e Extent) error {
	return f.disk.do(label, func() {
		for at := e.Off; at < e.Off+e.Len; at += sector {
			f.apply(func(d *simData) { delete(d.sectors, at) })
		}
	})
}

func (f *simFile) truncate(label string, length int64) error {
	return f.disk.do(label, func() { f.apply(func(d *simData) { d.size = length }) })
}

func (f *simFile) length() (int64, error)  { return f.now.size, nil }
func (f *simFile) sync(label string) error { return f.disk.do(label, f.commit) }
func (f *simFile) uncache()                {}
func (f *simFile) Close() error            { f.disk.open--; return nil }
