package cluster

import (
	"context"
	"crypto/tls"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"

	"torpor/state"
)

// members is this node's view of the others. It may lag; only Redis decides a takeover.
type members struct {
	ctx     context.Context
	lease   *Lease
	tls     *tls.Config
	reading singleflight.Group

	mu      sync.RWMutex // guards the rest
	live    map[string]member
	alone   map[string]bool // servers that last ran in no cluster
	settled bool            // a node that is not live is dead
}

type member struct {
	state.Node
	peer *peer
}

func newMembers(ctx context.Context, lease *Lease, config *tls.Config) *members {
	return &members{ctx: ctx, lease: lease, tls: config, live: map[string]member{}}
}

func (m *members) refresh(ctx context.Context) error {
	select {
	case result := <-m.reading.DoChan("", func() (any, error) { return nil, m.read() }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *members) read() error {
	ctx, cancel := context.WithTimeout(m.ctx, m.lease.Time/2)
	defer cancel()
	nodes, settled, err := m.lease.Catalog.Nodes(ctx, m.lease.Name)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.settled = settled; err != nil {
		return err
	}
	former := m.live
	m.live, m.alone = map[string]member{}, map[string]bool{}
	if !settled {
		maps.Copy(m.live, former)
	}
	for _, node := range nodes {
		switch known := former[node.Name]; {
		case node.Address == "":
			m.alone[node.Name] = true
		case node.Name == m.lease.Name:
		case known.Address == node.Address:
			m.live[node.Name] = member{node, known.peer}
		default:
			m.live[node.Name] = member{node, newPeer(m.ctx, node, m.tls, m.lease.Time)}
		}
	}
	for name, known := range former {
		if m.live[name].peer != known.peer {
			known.peer.end()
		}
	}
	return nil
}

// find returns another node if it is live. If it is neither that nor dead, it is too soon to say.
func (m *members) find(name string) (p *peer, dead bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	p = m.live[name].peer
	return p, p == nil && m.settled && name != m.lease.Name
}

func (m *members) ranAlone(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.alone[name]
}

func (m *members) others() []member {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.live))
}
