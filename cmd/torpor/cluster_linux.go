package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"torpor/cluster"
	"torpor/gateway"
)

type clusterFlags struct {
	peerListen, peerAddress string
	leaseTime               time.Duration
}

func (f *clusterFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&f.peerListen, "peer-listen", "", "join the cluster on --redis and --store, and answer its nodes at this `ADDRESS`")
	flags.StringVar(&f.peerAddress, "peer-address", "", "the `ADDRESS` at which they reach this node (default: --peer-listen)")
	flags.DurationVar(&f.leaseTime, "lease-time", cluster.DefaultLeaseTime, "the `TIME` that a node serves without Redis, and that a dead one is waited for; the same on every node")
}

func (f *serveFlags) checkCluster() error {
	host, _, err := net.SplitHostPort(cmp.Or(f.peerAddress, f.peerListen))
	switch {
	case f.leaseTime < time.Second || f.leaseTime > time.Hour:
		return errors.New("--lease-time must be from 1s to 1h")
	case f.peerListen == "" && f.peerAddress != "":
		return errors.New("--peer-address is for a cluster: give --peer-listen too")
	case f.peerListen == "":
		return nil
	case f.redis == "":
		return errors.New("the nodes of a cluster share a Redis: give --redis URL, or leave out --peer-listen")
	case !strings.HasPrefix(f.store, "s3://"):
		return errors.New("the nodes of a cluster share a bucket: give --store s3://BUCKET/PREFIX, or leave out --peer-listen")
	case err != nil || host == "" || net.ParseIP(host).IsUnspecified():
		return errors.New("the other nodes need an address for this one: write --peer-listen like 10.0.0.1:7070, or give --peer-address HOST:PORT")
	}
	return nil
}

// takeLease comes before anything acts on the catalog. A server's own Redis needs none.
func (s *server) takeLease(ctx context.Context) (err error) {
	if s.redis == "" {
		return nil
	}
	cfg := cluster.LeaseConfig{Name: s.dir.Node, Dir: s.dir.Path(""), Time: s.leaseTime, Catalog: s.catalog, Log: s.log}
	if s.peerListen != "" {
		if s.peers, err = net.Listen("tcp", s.peerListen); err != nil {
			return fmt.Errorf("--peer-listen: %w", err)
		}
		s.onClose(func() error { s.peers.Close(); return nil })
		cfg.Address = cmp.Or(s.peerAddress, s.peers.Addr().String())
	}
	if s.lease, err = cluster.Acquire(ctx, cfg); err == nil {
		s.onClose(func() error { s.lease.Close(); return nil })
	}
	return err
}

func (s *server) joinCluster(context.Context) (err error) {
	if s.peers != nil {
		s.cluster, err = cluster.New(cluster.Config{Lease: s.lease, Manager: s.manager, Network: s.host.Network(), Key: s.dir.Key})
	}
	return err
}

func (s *server) waker() gateway.Waker {
	if s.cluster == nil {
		return s.manager
	}
	return s.cluster
}

func (s *server) finishPeers(ctx context.Context) error {
	if s.cluster == nil {
		return nil
	}
	return s.cluster.Shutdown(ctx)
}

func (s *server) leaveCluster() {
	if s.cluster != nil {
		s.cluster.Close()
	}
}
