package hibernate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"torpor/app"
	"torpor/internal/wait"
)

const (
	// vmmOverhead is what a VM is counted at on top of its guest's memory.
	vmmOverhead = 64 * app.MiB
	// roomPatience is how long a wake waits for some other app to fall idle.
	roomPatience = 10 * time.Second
	// A VM that was used this recently is not put to sleep for another: its visitors may be about to enter.
	evictionGrace = 50 * time.Millisecond
	// Nor is one that was restless this recently: each try may cost the waiting app guestPatience.
	restlessGrace = 5 * time.Minute
	// Nor one that was found busy this recently: each look costs a glance.
	busyGrace = time.Second
)

// budget counts the memory promised to VMs.
type budget struct {
	limit app.Size
	mu    sync.Mutex // guards used
	used  app.Size
}

func newBudget(limit app.Size) *budget {
	var info syscall.Sysinfo_t
	if limit == 0 && syscall.Sysinfo(&info) == nil {
		limit = app.Size(info.Totalram) * app.Size(info.Unit) / 5 * 4
	}
	return &budget{limit: limit}
}

func (b *budget) take(guest app.Size) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := b.used+guest+vmmOverhead <= b.limit
	if fits {
		b.used += guest + vmmOverhead
	}
	return fits
}

func (b *budget) release(guest app.Size) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= guest + vmmOverhead
}

// Usage is how much of its memory budget a node has given out.
type Usage struct {
	MemoryBudget, MemoryUsed app.Size
}

// Usage returns the node's.
func (m *Manager) Usage() Usage {
	m.memory.mu.Lock()
	defer m.memory.mu.Unlock()
	return Usage{m.memory.limit, m.memory.used}
}

// reserve makes room for a guest, by hibernating the apps that have been idle longest.
func (m *Manager) reserve(ctx context.Context, guest app.Size) error {
	noRoom := func(why string) error {
		return app.Mark(app.ErrNoRoom, fmt.Errorf("a VM of %s, and %s for its VMM, does not fit the memory budget of %s%s: raise --memory-budget, or lower `memory` in torpor.toml",
			guest, vmmOverhead, m.memory.limit, why))
	}
	if guest+vmmOverhead > m.memory.limit {
		return noRoom("")
	}
	for deadline := time.Now().Add(roomPatience); !m.memory.take(guest); {
		if m.evict(ctx, deadline) {
			continue
		}
		if time.Now().After(deadline) {
			return noRoom(" beside the apps in use")
		}
		if err := wait.For(ctx, evictionGrace/2); err != nil {
			return err
		}
	}
	return nil
}

// longestIdle lists the apps that pass, the one used longest ago first.
func (m *Manager) longestIdle(pass func(*entry) bool) []*entry {
	entries := slices.DeleteFunc(m.all(), func(e *entry) bool { return !pass(e) })
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.lastUse.nanos.Load(), b.lastUse.nanos.Load()) })
	return entries
}

func (m *Manager) evict(ctx context.Context, deadline time.Time) (freed bool) {
	// Those that are paused go first, since they need not be asked.
	withVM := func(paused bool) []*entry {
		return m.longestIdle(func(e *entry) bool { inst := e.vm.Load(); return inst != nil && inst.paused.Load() == paused })
	}
	for _, e := range append(withVM(true), withVM(false)...) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			break
		}
		if !e.owner.try() { // waiting could deadlock with an owner that needs room too
			continue
		}
		_ = m.locked(e, func(o *owned) error { // a failure is in that app's events
			inst, lastUse := e.vm.Load(), e.lastUse.get()
			if inst == nil || time.Since(lastUse) < evictionGrace || !inst.paused.Load() && inst.mustStayAwake(lastUse) ||
				!inst.door.shutIf(func() bool { return e.lastUse.get().Equal(lastUse) }) {
				return nil
			}
			err := o.sleep(ctx, app.Hibernated, "to make room", false)
			freed = err == nil
			return err
		})
		if freed {
			return true
		}
	}
	return false
}

func (inst *instance) mustStayAwake(lastUse time.Time) bool {
	visitors, _ := inst.door.visitors()
	return visitors > 0 || inst.release.Config.AlwaysOn || inst.watch.busy() != "" ||
		time.Now().Before(inst.spared.get()) || !inst.seemsQuiet(lastUse)
}
