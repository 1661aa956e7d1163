package runtime

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"torpor/runtime/vmm"
)

const (
	// So many of the most recently wanted shapes have empty VMMs.
	pooledShapes = 6
	// All but the latest lose theirs after this long unwanted.
	shelfLife = 30 * time.Minute
)

// usualShape is that of an app with the default settings.
var usualShape = vmm.Shape{CPUs: 1, Disks: 1, Memory: 256 << 20}

// pool keeps empty VMMs ready for restores.
type pool struct {
	host  *Host
	depth int // for each shape
	nudge chan struct{}

	mu      sync.Mutex
	shelves []*shelf // the most recently wanted first
}

type shelf struct {
	shape  vmm.Shape
	cells  []*cell
	wanted time.Time
}

func newPool(h *Host) *pool {
	p := &pool{host: h, depth: min(max(runtime.GOMAXPROCS(0), 2), 8), nudge: make(chan struct{}, 1)}
	go p.run()
	return p
}

// take returns an empty VMM, or nil if none is ready.
func (p *pool) take(shape vmm.Shape) *cell {
	defer p.want(shape)
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := p.shelf(shape); s != nil && len(s.cells) > 0; {
		c := s.cells[0]
		s.cells = slices.Delete(s.cells, 0, 1)
		if c.alive() {
			return c
		}
	}
	return nil
}

// want says that VMs of this shape are likely to be restored.
func (p *pool) want(shape vmm.Shape) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shelf(shape)
	if s == nil {
		s = &shelf{shape: shape}
	}
	s.wanted = time.Now()
	p.shelves = slices.Insert(slices.DeleteFunc(p.shelves, func(other *shelf) bool { return other == s }), 0, s)
	select {
	case p.nudge <- struct{}{}:
	default:
	}
}

func (p *pool) shelf(shape vmm.Shape) *shelf {
	for _, s := range p.shelves {
		if s.shape == shape {
			return s
		}
	}
	return nil
}

// run makes one cell at a time. After a failure it waits for the next nudge: a restore that
// finds the pool empty meets the same error, and reports it.
func (p *pool) run() {
	life := p.host.life
	for {
		select {
		case <-life.Done():
			return
		case <-p.nudge:
		case <-time.After(shelfLife):
		}
		for {
			p.host.traffic.awaitLull(life)
			for _, c := range p.evict() {
				c.kill()
			}
			s := p.emptiest()
			if s == nil {
				break
			}
			c, err := p.host.newCell(life, s.shape, nil)
			if err != nil {
				if life.Err() == nil {
					p.host.log.Warn("could not start a spare VMM", "error", err)
				}
				break
			}
			p.mu.Lock()
			s.cells = append(s.cells, c) // only this goroutine removes shelves
			p.mu.Unlock()
		}
	}
}

// evict removes the shapes that were wanted longest ago, and returns their cells.
func (p *pool) evict() (cells []*cell) {
	p.mu.Lock()
	defer p.mu.Unlock()
	keep := min(len(p.shelves), pooledShapes)
	for keep > 1 && time.Since(p.shelves[keep-1].wanted) >= shelfLife {
		keep--
	}
	for _, s := range p.shelves[keep:] {
		cells = append(cells, s.cells...)
	}
	p.shelves = slices.Delete(p.shelves, keep, len(p.shelves))
	return cells
}

// emptiest returns the shelf most in need of a cell, or nil if all are full.
func (p *pool) emptiest() (emptiest *shelf) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fewest := p.depth
	for _, s := range p.shelves {
		if len(s.cells) < fewest {
			emptiest, fewest = s, len(s.cells)
		}
	}
	return emptiest
}
