// Package cluster makes several servers one: any node takes any request, and each app answers
// from one place.
//
// lease.go is a node's right to serve, route.go the way to an app's owner, and takeover.go what
// happens when that is dead. Redis decides who owns what; nodes talk only to pass on requests.
package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"torpor/app"
	"torpor/hibernate"
	"torpor/internal/wait"
	"torpor/runtime/network"
	"torpor/state"
)

// Config is what a Node is made of.
type Config struct {
	Lease   *Lease
	Manager *hibernate.Manager
	Network *network.Network
	Key     app.Key
}

// Node is this server's part in a cluster.
type Node struct {
	lease   *Lease
	name    string
	catalog *state.Catalog
	manager *hibernate.Manager
	network *network.Network
	log     *slog.Logger

	members *members
	tls     *tls.Config
	server  *http.Server

	serving, draining, suspended atomic.Bool
	open                         atomic.Int64 // visits and calls from other nodes

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// New ties a manager and its guests' network to the lease.
func New(cfg Config) (*Node, error) {
	l := cfg.Lease
	n := &Node{lease: l, name: l.Name, catalog: l.Catalog, manager: cfg.Manager, network: cfg.Network, log: l.Log}
	var err error
	if n.tls, err = peerTLS(cfg.Key, n.name); err != nil {
		return nil, err
	}
	_, err = os.Stat(n.drainFile())
	n.draining.Store(err == nil)
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.members = newMembers(n.ctx, l, n.tls)
	n.server = &http.Server{
		ReadHeaderTimeout: 30 * time.Second,
		ErrorLog:          slog.NewLogLogger(n.log.Handler(), slog.LevelDebug),
		TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){
			visitProtocol: func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
				serveLink(n.ctx, newLink(conn), l.Time/4, n.admit, &n.open)
			},
		},
	}
	return n, l.let(n)
}

// Start answers the other nodes, and tells them so. They are trusted with the whole of api.
func (n *Node) Start(listener net.Listener, api http.Handler) {
	n.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.open.Add(1)
		defer n.open.Add(-1)
		if r.URL.Path == statusesPath {
			n.serveStatuses(w)
		} else {
			api.ServeHTTP(w, r)
		}
	})
	n.tasks.Go(func() {
		if err := n.server.Serve(tls.NewListener(listener, n.tls)); !errors.Is(err, http.ErrServerClosed) {
			n.log.Error("the other nodes can no longer reach this one", "error", err)
		}
	})
	n.serving.Store(true)
	_ = n.lease.renew(n.ctx) // or the next renewal tells them
	n.tasks.Go(func() {
		for ok := true; ok; ok = wait.For(n.ctx, n.lease.Time/4) == nil {
			_ = n.members.refresh(n.ctx) // the lease logs an outage
		}
	})
	n.tasks.Go(func() {
		for wait.For(n.ctx, n.lease.Time/4) == nil {
			n.adoptOrphans(n.ctx)
		}
	})
}

// Shutdown has the other nodes hold new visits, and waits for the open ones while ctx lasts.
func (n *Node) Shutdown(ctx context.Context) error {
	n.serving.Store(false)
	for n.open.Load() > 0 {
		if wait.For(ctx, retryPause) != nil {
			return ctx.Err()
		}
	}
	return nil
}

// Close follows the manager's: until then the other nodes are told to wait for this one.
func (n *Node) Close() {
	_ = n.lease.let(nil) // fails only for a tenant
	n.stop()
	n.server.Close()
	n.tasks.Wait()
}

func (n *Node) describe(node *state.Node) {
	usage := n.manager.Usage()
	node.Serving, node.Draining = n.serving.Load(), n.draining.Load()
	node.MemoryBudget, node.MemoryFree = usage.MemoryBudget, usage.MemoryBudget-usage.MemoryUsed
}

func (n *Node) extend(left time.Duration, afterLapse bool) error {
	if afterLapse {
		n.manager.EndMoved()
		n.suspended.Store(false)
		n.log.Info("the node has its lease again")
	}
	return n.network.ExpireOutbound(left)
}

func (n *Node) suspend() {
	if !n.suspended.Swap(true) {
		n.log.Warn("the node has no lease: its apps sleep until it has")
	}
	n.manager.Suspend(n.ctx)
}
