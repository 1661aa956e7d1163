package hibernate

import (
	"errors"
	"fmt"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
)

// summary is what is remembered of an app's ledger and mark, so that neither is kept in memory.
type summary struct {
	state      app.State // when it has no VM and has not failed
	problem    error     // with reading the ledger
	exists     bool      // it has a ledger
	lost       bool      // it has none, and should
	local      bool      // some image has files here
	restorable bool      // the live image has a snapshot
	unsaved    bool      // the live image is newer than anything in the store
	behind     bool      // a checkpoint or the ref has yet to be uploaded
	release    int       // the live image's number
	diskBytes  int64
	durable    time.Time
	rested     time.Time // when the live image's mark was written
	checkpoint time.Time // the newest one, or the deploy
	prune      time.Time
}

func (e *entry) summary() summary {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sum
}

func (o *owned) summarize() {
	ledger, sum := o.e.ledger, summary{state: app.Hibernated}
	if ledger == nil {
		ledger, sum.problem = o.dir.Load()
	}
	if ledger != nil && ledger.Fence == o.rec.Fence {
		o.describe(&sum, ledger)
	} else if sum.problem == nil && o.lost() && !o.rec.MayRewind() {
		sum.lost, sum.problem = true, o.errLost()
	} else if o.rec.Fence > 1 {
		sum.state = app.Archived
	}
	o.e.mu.Lock()
	defer o.e.mu.Unlock()
	o.e.sum = sum
}

func (o *owned) describe(sum *summary, l *storage.Ledger) {
	sum.exists, sum.local, sum.behind = true, l.Live.Local(), !l.Published || o.unstored(l) != nil
	sum.checkpoint, sum.prune, sum.release = l.Live.Deployed, nextPrune(l), l.Live.Release.Number
	_, sum.restorable = l.Live.Files[app.MemoryFile]
	if inst := o.e.vm.Load(); inst == nil || inst.paused.Load() {
		sum.diskBytes = o.dir.Bytes(l.Live)
		if l.Live.MarkIn == "" {
			sum.rested, sum.restorable = o.dir.PeekMark(l.Live)
		}
	}
	if sum.unsaved = !headIsCurrent(l, sum.rested); !sum.unsaved && !sum.local {
		sum.state = app.Archived
	}
	sum.durable = l.Durable()
	for _, c := range l.Checkpoints {
		sum.checkpoint = latest(sum.checkpoint, c.Created)
		sum.local = sum.local || c.Image.Local()
	}
}

// Outline describes an app of any node, as far as its record does.
func (m *Manager) Outline(rec *app.Record) app.Status {
	s := app.Status{
		Name: rec.Name, URL: m.URL(rec.Name), Generation: rec.Release.Generation, Node: rec.Node,
		MemoryBytes: int64(rec.Release.Config.Memory), Private: rec.Access.Private,
	}
	if rec.Preview != nil {
		s.PreviewOf, s.Expires = rec.Preview.Of, after(rec.Preview.Touched, rec.Preview.TTL)
	}
	return s
}

// Status describes an app of this node.
func (m *Manager) Status(rec *app.Record) app.Status {
	e, s := m.entry(rec.ID), m.Outline(rec)
	if s.LastRequest = e.lastVisit.get(); rec.Preview != nil {
		s.Expires = previewExpiry(e, rec)
	}
	e.mu.Lock()
	sum, failure := e.sum, e.failure
	s.State, s.DiskBytes, s.Durable, s.WokenBy = sum.state, sum.diskBytes, sum.durable, e.wokenBy
	e.mu.Unlock()

	switch inst := e.vm.Load(); {
	case inst != nil && inst.paused.Load():
		s.State = app.Paused
	case inst != nil:
		s.State, s.DiskBytes, s.AwakeReason = app.Running, inst.dir.Bytes(&inst.opened), awakeReason(e, inst)
		if trouble := inst.trouble.Load(); trouble != nil {
			s.Error = (*trouble).Error()
		}
	case sum.problem != nil:
		s.State, s.Error = app.Failed, sum.problem.Error()
	case errors.Is(failure, app.ErrNoRoom):
		s.Error = failure.Error()
	case failure != nil:
		s.State, s.Error = app.Failed, failure.Error()
	}
	return s
}

func awakeReason(e *entry, inst *instance) string {
	switch n, why := inst.door.visitors(); {
	case n == 1:
		return "open: " + why
	case n > 1:
		return fmt.Sprintf("open: %s, and %d more", why, n-1)
	case inst.release.Config.AlwaysOn:
		return "always_on"
	case inst.watch.busy() != "":
		return inst.watch.busy()
	}
	return fmt.Sprintf("used %s ago", time.Since(e.lastUse.get()).Round(time.Second))
}
