package cluster

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"sync"

	"torpor/app"
	"torpor/state"
)

const statusesPath = "/cluster/1/statuses"

// Status describes an app without asking another node.
func (n *Node) Status(rec *app.Record) app.Status {
	if rec.Node == n.name {
		s := n.manager.Status(rec)
		if err := n.lease.Err(); err != nil {
			s.Error = err.Error()
		}
		return s
	}
	s := n.manager.Outline(rec)
	switch p, _ := n.members.find(rec.Node); {
	case !n.changed(rec), p == nil && !n.stranded(rec):
		s.State = app.Archived
	case p == nil:
		s.State, s.Error = app.Failed, n.away(rec).Error()
	default:
		s.State, s.Error = app.Failed, "its node "+rec.Node+" does not answer"
	}
	return s
}

// Survey asks every node about its apps, and returns a Status that knows their answers.
func (n *Node) Survey(ctx context.Context) func(*app.Record) app.Status {
	ctx, cancel := context.WithTimeout(ctx, n.lease.Time/2)
	defer cancel()
	n.CatchUp(ctx)
	_ = n.members.refresh(ctx) // or go on with the last view
	var mu sync.Mutex
	var asking sync.WaitGroup
	known := map[string]app.Status{}
	for _, other := range n.members.others() {
		asking.Go(func() {
			theirs, _ := other.peer.statuses(ctx) // Status says that it does not answer
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(known, theirs)
		})
	}
	asking.Wait()
	return func(rec *app.Record) app.Status {
		if s, ok := known[rec.ID]; ok && s.Node == rec.Node {
			return s
		}
		return n.Status(rec)
	}
}

func (p *peer) statuses(ctx context.Context) (byID map[string]app.Status, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+p.address+statusesPath, nil)
	if err != nil {
		return nil, err
	}
	res, err := p.transport().RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	err = json.NewDecoder(res.Body).Decode(&byID)
	return byID, err
}

func (n *Node) serveStatuses(w http.ResponseWriter) {
	byID := map[string]app.Status{}
	for _, rec := range appsOf(n.catalog, n.name) {
		byID[rec.ID] = n.Status(rec)
	}
	_ = json.NewEncoder(w).Encode(byID) // the caller has gone
}

// Nodes describes the nodes that hold a lease, as of now if Redis answers.
func (n *Node) Nodes(ctx context.Context) []state.Node {
	_ = n.members.refresh(ctx) // or go on with the last view
	return n.nodes()
}
