package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"torpor/app"
)

// Latest stands, in a restore, for the newest state that the store holds.
const Latest = "latest"

// changed reports whether the store may lack some of an app's state. A server in no cluster
// does not keep count.
func (n *Node) changed(rec *app.Record) bool { return rec.Changed || n.members.ranAlone(rec.Node) }

// stranded reports whether an app of a dead node has to wait for it.
func (n *Node) stranded(rec *app.Record) bool { return n.changed(rec) && !rec.MayRewind() }

// away says why an app of a dead node does not answer.
func (n *Node) away(rec *app.Record) error {
	if !n.stranded(rec) {
		return app.Mark(app.ErrAway, fmt.Errorf("%s is on the node %s, which is down: `torpor wake %[1]s` moves it", rec.Name, rec.Node))
	}
	return app.Mark(app.ErrAway, fmt.Errorf(
		"the newest state of %s is only on the node %s, which is down: start that node, or give that state up with `torpor restore %[1]s latest`", rec.Name, rec.Node))
}

// takeOver gives an app of a dead node to another. Only with force does it give up state that
// the app may not lose.
func (n *Node) takeOver(ctx context.Context, rec *app.Record, to string, force bool) error {
	if to == "" {
		return errNowhere
	}
	from, changed := rec.Node, false
	_, err := n.catalog.TakeOver(ctx, rec.ID, n.name, func(r *app.Record) error {
		if r.Node != from {
			return app.ErrMoved
		} else if n.stranded(r) && !force {
			return n.away(r)
		}
		changed = n.changed(r)
		r.Node, r.Fence, r.Changed = to, r.Fence+1, false
		return nil
	})
	if err != nil {
		return err
	}
	n.moved(rec.ID, from, to, "since "+from+" is down")
	if changed {
		n.manager.Rewound(ctx, rec.ID, "the node "+from+" is down")
	}
	return nil
}

func (n *Node) moved(id, from, to, why string) {
	n.catalog.AddEvent(id, app.Event{Time: time.Now(), Kind: "moved", Message: fmt.Sprintf("from %s to %s, %s", from, to, why)})
}

// adoptOrphans takes over the apps of dead nodes that have something to do with no request.
func (n *Node) adoptOrphans(ctx context.Context) {
	for _, rec := range n.catalog.All() {
		if _, dead := n.members.find(rec.Node); !dead || !n.serving.Load() {
			continue
		}
		purge := !rec.Removed.IsZero() && time.Since(rec.Removed) > app.Retention
		if !purge && (!hasDuty(rec) || n.stranded(rec)) {
			continue
		}
		if err := n.takeOver(ctx, rec, n.place(rec, ""), purge); err != nil && !passing(err) && ctx.Err() == nil {
			n.log.Debug("could not take over an app", "app", rec.Name, "error", err)
		}
	}
}

func hasDuty(rec *app.Record) bool {
	cfg := &rec.Release.Config
	expired := rec.Preview != nil && time.Since(rec.Preview.Touched) > time.Duration(rec.Preview.TTL)
	return rec.Removed.IsZero() && (cfg.AlwaysOn || len(cfg.Cron) > 0 && !rec.CronOff || expired)
}

// Restore is the manager's, and also brings back an app whose node is dead or has lost its data.
func (n *Node) Restore(ctx context.Context, rec *app.Record, checkpoint string) error {
	if rec.Node == n.name && !n.manager.Lost(rec) {
		if checkpoint == Latest {
			return app.Mark(app.ErrInvalid, fmt.Errorf("%s is not waiting for a node, and has its latest state: to rewind it, name one of `torpor checkpoints %[1]s`", rec.Name))
		}
		return n.manager.Restore(ctx, rec.ID, checkpoint)
	}
	stored, err := n.manager.Checkpoints(ctx, rec.ID)
	if err != nil {
		return err
	}
	if checkpoint != Latest && !slices.ContainsFunc(stored, func(c app.Checkpoint) bool { return c.ID == checkpoint }) {
		return app.Mark(app.ErrNotFound, fmt.Errorf("the store has no checkpoint %q of %s: give `latest`, or one of `torpor checkpoints %[2]s`", checkpoint, rec.Name))
	}
	if rec.Node == n.name {
		err = n.manager.AcceptLoss(ctx, rec.ID)
	} else if err = n.takeOver(ctx, rec, n.name, true); passing(err) {
		err = app.Mark(app.ErrAway, errors.Join(fmt.Errorf("the node %s is not known to be down: try again in %s", rec.Node, n.lease.Time), err))
	}
	if err != nil {
		return err
	}
	if checkpoint != Latest {
		return n.manager.Restore(ctx, rec.ID, checkpoint)
	}
	_, err = n.manager.Wake(ctx, rec.ID)
	return err
}
