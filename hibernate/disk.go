package hibernate

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"torpor/app"
	"torpor/internal/wait"
)

const diskCheck = 10 * time.Second

// NeedDisk refuses new work on a disk that running apps need the rest of.
func (m *Manager) NeedDisk() error {
	space, err := m.root.Space()
	if err == nil && space.Free < space.Floor {
		return app.Mark(app.ErrNoRoom, fmt.Errorf("the data disk has only %s free: free at least %s, or remove apps and run `torpor seeds gc`", space.Free, space.Floor))
	}
	return err
}

// needSomeDisk spares a running app a sleep that cannot succeed: its guest would wait for room,
// and its visitors with it.
func (m *Manager) needSomeDisk() error {
	if space, err := m.root.Space(); err == nil && space.Free < app.MiB {
		return explainFullDisk(syscall.ENOSPC)
	}
	return nil
}

func explainFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) && !errors.Is(err, app.ErrNoRoom) {
		return app.Mark(app.ErrNoRoom, fmt.Errorf("the data disk is full: free some of it: %w", err))
	}
	return err
}

// watchDisk makes room before the disk is full: from the cache, then by archiving, then in the store.
func (m *Manager) watchDisk() {
	lack := func() app.Size {
		space, _ := m.root.Space() // nothing is lacking on a disk that cannot be measured
		return space.Low - space.Free
	}
	var collected time.Time
	for wait.For(m.ctx, diskCheck) == nil {
		if lack() <= 0 {
			continue
		}
		m.Store.Evict(int64(lack()))
		for _, e := range m.longestIdle(func(e *entry) bool { return e.vm.Load() == nil && e.summary().local }) {
			if lack() <= 0 {
				break
			}
			if err := m.behind(m.ctx, e, func(step stepper) error { return m.archive(m.ctx, "the disk is filling", step) }); err != nil {
				m.Log.Warn("could not archive an app to free the disk", "error", err)
				if errors.Is(err, syscall.ENOSPC) || m.ctx.Err() != nil {
					break
				}
			}
			m.Store.Evict(int64(max(lack(), 0)))
		}
		if lack() > 0 && !m.Store.Remote() && time.Since(collected) > 10*time.Minute {
			collected = time.Now()
			_, err := m.Store.GC(m.ctx)
			m.Log.Warn("the data disk is nearly full", "lacking", max(lack(), 0), "gc", err)
		}
	}
}
