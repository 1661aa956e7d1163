package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"torpor/app"
	"torpor/hibernate"
	"torpor/state"
)

var errNowhere = app.Mark(app.ErrNoRoom, errors.New("no node takes apps: start another, or run `torpor node undrain NAME`"))

// nodes describes the live nodes, this one first.
func (n *Node) nodes() []state.Node {
	all := []state.Node{{Name: n.name, Address: n.lease.Address}}
	n.describe(&all[0])
	for _, other := range n.members.others() {
		all = append(all, other.Node)
	}
	return all
}

// choose returns the preferred node if it has room, and otherwise the first with the most free
// memory. It returns no node if none takes apps.
func choose(nodes []state.Node, need app.Size, preferred string) (best state.Node) {
	for _, node := range nodes {
		switch {
		case !node.Serving || node.Draining:
		case node.Name == preferred && node.MemoryFree >= need:
			return node
		case best.Name == "" || cmp.Or(compareFit(node, best, need), cmp.Compare(node.MemoryFree, best.MemoryFree)) > 0:
			best = node
		}
	}
	return best
}

// compareFit ranks a node that could make room above one that never can.
func compareFit(a, b state.Node, need app.Size) int {
	return cmp.Compare(min(a.MemoryBudget, need), min(b.MemoryBudget, need))
}

func (n *Node) place(rec *app.Record, preferred string) string {
	return choose(n.nodes(), hibernate.Footprint(rec), preferred).Name
}

// Place picks the node for a new app. If it is made from another app, or is a preview of one,
// that app's node has its data already.
func (n *Node) Place(ctx context.Context, from *app.Record) (string, error) {
	if err := n.members.refresh(ctx); err != nil {
		return "", err
	}
	from = cmp.Or(from, new(app.Record))
	if node := n.place(from, from.Node); node != "" {
		return node, nil
	}
	return "", errNowhere
}

// shed gives an app that is wholly in the store to a node with room, if this one has none.
func (n *Node) shed(ctx context.Context, id string) bool {
	rec := n.catalog.ByID(id)
	if rec == nil || rec.Node != n.name || !n.manager.Crowded(rec) {
		return false
	}
	need := hibernate.Footprint(rec)
	to := choose(slices.Delete(n.nodes(), 0, 1), need, "")
	return to.MemoryFree >= need && n.manager.Shed(ctx, id, func() error { return n.give(ctx, id, to.Name, "to find room") }) == nil
}

// give makes another node the owner of an app that is wholly in the store.
func (n *Node) give(ctx context.Context, id, to, why string) error {
	_, err := n.catalog.Update(ctx, id, func(r *app.Record) error {
		if r.Node != n.name {
			return app.ErrMoved
		}
		r.Node, r.Fence, r.Changed = to, r.Fence+1, false
		return nil
	})
	if err == nil {
		n.moved(id, n.name, to, why)
	}
	return err
}
