package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/hibernate"
	"torpor/internal/wait"
)

// parallelMoves is small because an app's visitors wait while it is uploaded.
const parallelMoves = 4

// drainFile exists while the node is drained, which outlasts a restart.
func (n *Node) drainFile() string { return filepath.Join(n.lease.Dir, "drained") }

// Undrain lets the node take apps again.
func (n *Node) Undrain(ctx context.Context) error {
	if err := os.RemoveAll(n.drainFile()); err != nil {
		return err
	}
	n.draining.Store(false)
	return n.lease.renew(ctx)
}

// Drain moves every app to another node, and takes no new one until Undrain. progress must be
// safe for concurrent use.
func (n *Node) Drain(ctx context.Context, progress io.Writer) error {
	if err := n.members.refresh(ctx); err != nil {
		return err
	}
	if choose(n.nodes()[1:], 0, "").Name == "" {
		return app.Mark(app.ErrInvalid, fmt.Errorf("no other node could take the apps of %s: start one, or run `torpor node undrain NAME`", n.name))
	}
	if err := renameio.WriteFile(n.drainFile(), nil, 0o600, renameio.WithTempDir(n.lease.Dir)); err != nil {
		return err
	}
	n.draining.Store(true)
	if err := n.lease.renew(ctx); err != nil {
		return err
	}
	// Apps may arrive meanwhile: by a fork, by a deploy under way, or from a node that has not heard yet.
	for n.draining.Load() {
		n.CatchUp(ctx)
		left := appsOf(n.catalog, n.name)
		if len(left) == 0 {
			return nil
		}
		if left = slices.DeleteFunc(left, func(rec *app.Record) bool { return rec.Release.Generation == "" }); len(left) == 0 {
			fmt.Fprintln(progress, "Waiting for a first deploy to end")
			_ = wait.For(ctx, time.Second) // the loop sees that ctx has ended
		}
		if err := errors.Join(n.moveAll(ctx, left, progress), ctx.Err()); err != nil {
			return err
		}
	}
	return app.Mark(app.ErrInvalid, fmt.Errorf("%s was undrained meanwhile", n.name))
}

func (n *Node) moveAll(ctx context.Context, apps []*app.Record, progress io.Writer) error {
	if err := n.members.refresh(ctx); err != nil {
		return err
	}
	others := n.nodes()[1:]
	failures := make([]error, len(apps))
	var moves errgroup.Group
	moves.SetLimit(parallelMoves)
	for i, rec := range apps {
		need := hibernate.Footprint(rec)
		to := choose(others, need, "")
		if to.Name == "" {
			failures[i] = errNowhere
			break
		}
		others[slices.Index(others, to)].MemoryFree -= need // as if it woke there, which spreads them
		moves.Go(func() error {
			if !n.draining.Load() || ctx.Err() != nil {
				return nil //nolint:nilerr // the drain reports its own end
			}
			err := n.manager.HandOver(ctx, rec.ID, func() error { return n.give(ctx, rec.ID, to.Name, "to drain "+n.name) })
			if err == nil {
				fmt.Fprintf(progress, "Moved %s to %s\n", rec.Name, to.Name)
			} else if !errors.Is(err, app.ErrMoved) && n.catalog.ByID(rec.ID) != nil {
				failures[i] = fmt.Errorf("%s stays on %s: %w", rec.Name, n.name, err)
			}
			return nil
		})
	}
	return errors.Join(moves.Wait(), errors.Join(failures...))
}
