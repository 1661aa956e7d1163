package hibernate

import (
	"context"
	"os"
	"slices"
	"time"

	"torpor/app"
)

// recover looks an app's files over, the first time that this server has to do with it.
func (m *Manager) recover(e *entry) {
	rec := m.Catalog.ByID(e.id)
	if rec == nil {
		return
	}
	o := &owned{m: m, e: e, rec: rec, dir: m.root.App(e.id)}
	if ledger, err := o.dir.Load(); err == nil && ledger != nil {
		if err := o.dir.Sweep(ledger); err != nil {
			m.Log.Warn("could not delete what an interrupted change left", "app", rec.Name, "error", err)
		}
		// The ledger is committed before the record, and outranks it.
		if release := ledger.Live.Release; ledger.Fence == rec.Fence && release.Number > rec.Release.Number {
			if err := m.announce(m.ctx, e.id, release); err != nil {
				m.Log.Warn("could not record the live release", "app", rec.Name, "error", err)
			}
		}
		e.ledger = ledger
	}
	o.summarize()
	e.ledger = nil
	if e.sum.exists && e.sum.rested.IsZero() {
		e.lastUse.set(time.Now())
	} else {
		e.lastUse.set(latest(e.sum.rested, rec.Created))
	}
}

// recoverUnreleased removes the apps whose first deploy or fork a crash cut short.
func (m *Manager) recoverUnreleased(ctx context.Context, records []*app.Record) {
	for _, rec := range records {
		if rec.Node != m.Node || rec.Release.Generation != "" {
			continue
		}
		dir := m.root.App(rec.ID)
		if ledger, err := dir.Load(); err == nil && ledger == nil && dir.Purge(ctx) == nil && m.Catalog.Purge(ctx, rec.ID) == nil {
			m.removeLogs(rec.ID)
		}
	}
}

func (m *Manager) recordChanged(old, rec *app.Record) {
	for _, r := range []*app.Record{old, rec} {
		if r != nil && r.Node == m.Node {
			m.background(func() { m.follow(r.ID) })
			return
		}
	}
}

// follow brings this node in line with an app's record.
func (m *Manager) follow(id string) {
	rec := m.Catalog.ByID(id)
	if rec == nil || rec.Node != m.Node {
		m.disown(id)
		return
	}
	e := m.entry(id)
	if inst := e.vm.Load(); inst != nil {
		if err := inst.allow(id); err != nil {
			m.Log.Error("could not apply the app's allowed addresses", "app", rec.Name, "error", err)
		}
	}
	if m.Clustered {
		m.reconcile(e, rec)
	}
	m.schedule(e)
}

// allow gives the guest the private addresses that the app's record now allows it.
func (inst *instance) allow(id string) error {
	inst.allowing.Lock()
	defer inst.allowing.Unlock()
	rec := inst.m.Catalog.ByID(id)
	if rec == nil || slices.Equal(rec.Allow, inst.allowed) || inst.ctx.Err() != nil {
		return nil
	}
	inst.allowed = rec.Allow
	err := inst.vm.Allow(rec.Allow)
	if err != nil {
		inst.vm.Kill() // it must not keep an address that was taken from it
	}
	return err
}

// disown stops an app that is gone or belongs to another node. Its files are deleted if the
// store holds all that they do, and otherwise once they are older than app.Retention.
func (m *Manager) disown(id string) {
	dir := m.root.App(id)
	m.mu.RLock()
	e := m.entries[id]
	m.mu.RUnlock()
	if e == nil {
		if ledger, _ := dir.Load(); ledger == nil {
			return
		}
		e = m.entry(id)
	}
	if inst := e.vm.Load(); inst != nil {
		inst.vm.Kill()
	}
	if e.uploader.acquire(m.ctx) != nil {
		return
	}
	defer e.uploader.release()
	if e.owner.acquire(m.ctx) != nil {
		return
	}
	defer e.owner.release()
	rec := m.Catalog.ByID(id)
	if rec != nil && rec.Node == m.Node {
		return
	}
	o := &owned{m: m, e: e, rec: rec, dir: dir}
	o.drop()
	o.endRetiring()
	e.stopTimer()
	e.ledger = nil
	m.mu.Lock()
	delete(m.entries, id)
	m.mu.Unlock()

	ledger, err := dir.Load()
	if err != nil || ledger == nil {
		if err == nil && dir.Remove() == nil {
			m.removeLogs(id)
		}
		return
	}
	var sum summary
	o.describe(&sum, ledger)
	if !sum.unsaved && !sum.behind || rec != nil && time.Since(dir.Modified()) > app.Retention {
		if dir.Remove() == nil {
			m.removeLogs(id)
		}
	}
}

func (m *Manager) removeLogs(id string) {
	os.Remove(m.logPath(id))
	os.Remove(m.logPath(id) + olderLog)
}
