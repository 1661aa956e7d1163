package hibernate

import (
	"context"
	"fmt"
	"time"

	"torpor/app"
)

// An app that is marked as changed, and has no ledger on its node, has lost state with the data
// directory. But a rebuilt catalog marks every app as changed; so a node notes each app that it
// was given and has yet to touch, and only one without that note is lost.

func (o *owned) lost() bool {
	return o.m.Clustered && o.rec.Changed && o.rec.Release.Generation != "" && !o.dir.Untouched(o.rec.Fence)
}

func (o *owned) errLost() error {
	return app.Mark(app.ErrAway, fmt.Errorf(
		"the newest state of %s is missing from the data directory of the node %s: put that back, or give that state up with `torpor restore %[1]s latest`", o.rec.Name, o.m.Node))
}

// Lost reports whether an app of this node waits for AcceptLoss.
func (m *Manager) Lost(rec *app.Record) bool { return m.entry(rec.ID).summary().lost }

// AcceptLoss lets a lost app go on from what the store holds.
func (m *Manager) AcceptLoss(ctx context.Context, id string) error {
	return m.own(ctx, id, func(ctx context.Context, o *owned) error {
		if o.summarize(); !o.e.summary().lost {
			return nil
		}
		return o.acceptLoss(ctx)
	})
}

func (o *owned) acceptLoss(ctx context.Context) error {
	if err := o.setChanged(ctx, false); err != nil {
		return err
	}
	o.m.Rewound(ctx, o.e.id, "the node "+o.m.Node+" has lost its data")
	return nil
}

// Rewound tells an app's owners that it goes on from its last durable state, and why.
func (m *Manager) Rewound(ctx context.Context, id, why string) {
	from := "its last durable state"
	if l, err := m.root.App(id).Fetch(ctx); err == nil && l == nil {
		from += ", its seed"
	} else if err == nil {
		from += ", of " + l.NewestStored().Created.UTC().Format(time.RFC3339)
	}
	m.event(id, "state-lost", fmt.Sprintf("%s: starting from %s", why, from))
}

// reconcile makes the record's Changed say what is so, where no wake or upload would.
func (m *Manager) reconcile(e *entry, rec *app.Record) {
	if sum := e.summary(); rec.Release.Generation == "" || sum.exists && (rec.Changed || !sum.unsaved) {
		return
	}
	err := m.with(m.ctx, e, func(o *owned) error {
		o.summarize()
		switch sum := e.summary(); {
		case sum.exists && sum.unsaved:
			return o.claim(m.ctx)
		case sum.exists, sum.problem != nil, o.lost():
			return nil //nolint:nilerr // status shows the problem, and nothing may be concluded from it
		case o.rec.Changed:
			return o.setChanged(m.ctx, false)
		}
		return o.dir.NoteUntouched(o.rec.Fence)
	})
	if err != nil && m.ctx.Err() == nil {
		m.Log.Debug("could not bring an app's record up to date", "app", rec.Name, "error", err)
	}
}
