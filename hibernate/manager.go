// Package hibernate moves apps between running, paused, hibernated and archived, and builds on
// their snapshots: checkpoints, forks and releases.
//
// wake.go is the wake path, sleep.go the way back, and duties.go the table of what happens to an
// app by itself. Whoever changes an app's state first owns it: see entry.go.
package hibernate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/runtime"
	"torpor/seeds"
	"torpor/state"
)

// Config is what a Manager is made of.
type Config struct {
	Dir       string
	VolumeDir string // default: under Dir
	Node      string
	Host      *runtime.Host
	Store     *seeds.Store
	Catalog   *state.Catalog
	Key       app.Key
	URL       func(name string) string
	// MemoryBudget bounds the memory of all VMs together. The default is 80% of the machine's.
	MemoryBudget app.Size
	// Clustered nodes upload sleeping state, and mark an app as changed before it resumes.
	Clustered bool
	// Lease, in a cluster, says why the node may wake no app now.
	Lease func() error
	Log   *slog.Logger
}

// Manager owns the apps of one node.
type Manager struct {
	Config
	root   *storage.Root
	memory *budget
	// These bound the kernel boots and uploads under way.
	boots, uploads lock
	staleSeed      atomic.Pointer[func(id string)]

	ctx  context.Context // ends at Close
	stop context.CancelFunc
	work sync.WaitGroup

	mu      sync.RWMutex // guards entries, and starting work against stop
	entries map[string]*entry
}

// New returns at once; the apps' files are looked over in the background, or at first use.
func New(ctx context.Context, cfg Config) (*Manager, error) {
	root, err := storage.Open(cfg.Dir, cfg.VolumeDir, cfg.Store)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(cfg.Dir, "logs"), 0o700); err != nil {
		return nil, err
	}
	cores := goruntime.GOMAXPROCS(0)
	m := &Manager{
		Config: cfg, root: root, memory: newBudget(cfg.MemoryBudget), entries: map[string]*entry{},
		boots: make(lock, 2*cores), uploads: make(lock, 2),
	}
	m.ctx, m.stop = context.WithCancel(context.WithoutCancel(ctx))
	records := cfg.Catalog.All()
	m.recoverUnreleased(ctx, records)
	cfg.Catalog.Watch(m.recordChanged)
	m.background(func() {
		var readers errgroup.Group
		readers.SetLimit(4 * cores) // after a reboot, each waits for the disk
		for _, rec := range records {
			readers.Go(func() error {
				if m.ctx.Err() == nil {
					m.follow(rec.ID)
				}
				return nil
			})
		}
		_ = readers.Wait()
	})
	m.background(m.watchDisk)
	return m, nil
}

// OnStaleSeed names what to call when an app boots because its seed's memory is of no use here.
func (m *Manager) OnStaleSeed(rebake func(id string)) { m.staleSeed.Store(&rebake) }

// background runs f unless the manager is closing, and reports whether it does.
func (m *Manager) background(f func()) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.work.Go(f)
	return true
}

// within returns a context that also ends when the manager closes.
func (m *Manager) within(ctx context.Context) (context.Context, context.CancelFunc) {
	return until(ctx, m.ctx)
}

func until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}

func (m *Manager) all() []*entry {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.entries))
}

// Close hibernates every app. In a cluster it also uploads their state, while ctx lasts.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.work.Wait()

	var g errgroup.Group
	g.SetLimit(4 * goruntime.GOMAXPROCS(0))
	for _, e := range m.all() {
		e.stopTimer()
		g.Go(func() error { return m.closeApp(ctx, e) })
	}
	return g.Wait()
}

func (m *Manager) closeApp(ctx context.Context, e *entry) error {
	keep := context.WithoutCancel(ctx) // an app's memory is worth a late exit
	_ = e.owner.acquire(keep)
	e.owner.release()
	rec := m.Catalog.ByID(e.id)
	if e.vm.Load() == nil && (!m.Clustered || rec == nil || !rec.Changed && !e.summary().unsaved) {
		return nil
	}
	err := m.with(keep, e, func(o *owned) error {
		if err := o.hibernateOrKill(keep, time.Second); err != nil {
			return fmt.Errorf("%s will boot from its disk: %w", o.rec.Name, err)
		}
		if m.Clustered {
			if err := m.upload(ctx, true, o.held); err != nil {
				m.Log.Warn("an app's latest state is only on this node", "app", o.rec.Name, "error", err)
			}
		}
		return nil
	})
	if errors.Is(err, app.ErrMoved) || errors.Is(err, app.ErrNotFound) {
		return nil
	}
	return err
}

func (m *Manager) event(id, kind, message string) {
	m.Catalog.AddEvent(id, app.Event{Time: time.Now(), Kind: kind, Message: message})
}

// lock is a mutex, or with more room a semaphore, whose waiters can give up.
type lock chan struct{}

func (l lock) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lock) try() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l lock) release() { <-l }
