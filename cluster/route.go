package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/app"
	"torpor/internal/wait"
	"torpor/state"
)

// Connect returns a connection to an app, wherever it is. While its owner is known and well,
// that takes no word with Redis.
func (n *Node) Connect(ctx context.Context, visit app.Visit) (conn app.Conn, err error) {
	want := ask{Visit: visit}
	err = n.reach(ctx, visit.App, true, func(owner *peer) (err error) {
		if owner == nil {
			conn, err = n.connectHere(ctx, want)
		} else {
			conn, err = owner.connect(ctx, want)
		}
		want.Moved = want.Moved || errors.Is(err, app.ErrMoved)
		return err
	})
	return conn, err
}

// admit is Connect for another node, which may have heard of the app or its move before this one.
func (n *Node) admit(ctx context.Context, want ask) (app.Conn, error) {
	if !n.serving.Load() {
		return nil, app.ErrStopping
	}
	if rec := n.catalog.ByID(want.Visit.App); rec == nil || rec.Node != n.name || rec.Release.Generation == "" {
		n.CatchUp(ctx)
	}
	conn, err := n.connectHere(ctx, want)
	if errors.Is(err, errLapsed) {
		err = app.Mark(app.ErrMoved, fmt.Errorf("the node %s has no lease", n.name))
	}
	return conn, err
}

func (n *Node) connectHere(ctx context.Context, want ask) (app.Conn, error) {
	current := n.lease.term.Load()
	if current.over() {
		return nil, errLapsed
	}
	if !want.Moved && n.shed(ctx, want.Visit.App) {
		return nil, app.ErrMoved
	}
	conn, err := n.manager.Connect(ctx, want.Visit)
	if current.over() {
		if err == nil {
			conn.Close()
		}
		return nil, errLapsed
	} else if err != nil {
		return nil, err
	}
	return &leasedConn{Conn: conn, term: current}, nil
}

// CatchUp brings the catalog up to date, unless Redis is slow or down.
func (n *Node) CatchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, n.lease.Time/4)
	defer cancel()
	_ = n.catalog.CatchUp(ctx) // an owner refuses what is not its own
}

// reach calls try with an app's owner, nil for this node, until that is neither out of reach
// nor out of date. It waits long enough for a dead owner's lease to run out, and then, with
// takeOver, gives the app another.
func (n *Node) reach(ctx context.Context, id string, takeOver bool, try func(owner *peer) error) error {
	var giveUp time.Time
	for gap := time.Duration(0); ; gap = min(2*gap+time.Millisecond, 2*retryPause) {
		owner, err := n.owner(ctx, id, takeOver)
		if err == nil {
			err = try(owner)
		}
		// A node that is stopping gives up its lease as soon as its apps are in the store.
		stopping := owner != nil && errors.Is(err, app.ErrStopping)
		if !stopping && !passing(err) {
			return err
		}
		if giveUp.IsZero() || stopping {
			giveUp = time.Now().Add(n.lease.Time * 5 / 2)
		} else if time.Now().After(giveUp) {
			return app.Mark(app.ErrAway, errors.New(err.Error()))
		}
		if wait.For(ctx, gap) != nil {
			return ctx.Err()
		}
		if n.CatchUp(ctx); owner != nil {
			_ = n.members.refresh(ctx) // or go on with the last view
		}
	}
}

func passing(err error) bool {
	return errors.Is(err, app.ErrMoved) || errors.Is(err, errUnreached) || errors.Is(err, errLapsed) ||
		errors.Is(err, state.ErrLeased) || errors.Is(err, state.ErrUnavailable)
}

func (n *Node) owner(ctx context.Context, id string, takeOver bool) (*peer, error) {
	rec := n.catalog.ByID(id)
	if rec == nil || rec.Node == n.name {
		return nil, nil
	}
	if p, _ := n.members.find(rec.Node); p != nil {
		return p, nil
	}
	if err := n.members.refresh(ctx); err != nil {
		return nil, err
	}
	switch p, dead := n.members.find(rec.Node); {
	case p != nil:
		return p, nil
	case !takeOver:
		return nil, n.away(rec)
	case !dead:
		return nil, fmt.Errorf("%s: %w", rec.Name, state.ErrLeased)
	}
	if err := n.takeOver(ctx, rec, n.place(rec, n.name), false); err != nil {
		return nil, err
	}
	return n.owner(ctx, id, takeOver)
}
