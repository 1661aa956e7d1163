package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"torpor/app"
	"torpor/cluster"
	"torpor/deploy"
	"torpor/gateway"
	"torpor/gateway/api"
	"torpor/gateway/api/client"
	"torpor/gateway/telemetry"
	"torpor/hibernate"
	"torpor/internal/datadir"
	"torpor/internal/unixsock"
	"torpor/runtime"
	"torpor/runtime/kernel"
	"torpor/runtime/network"
	"torpor/seeds"
	"torpor/state"
)

// server is the parts of a node, each made by one step of run.
type server struct {
	serveFlags
	log *slog.Logger

	plain, secure net.Listener
	peers         net.Listener // nil outside a cluster, as cluster is
	cluster       *cluster.Node
	lease         *cluster.Lease // nil with a Redis of its own
	local         net.Listener
	dir           *datadir.Dir
	seeds         *seeds.Store
	catalog       *state.Catalog
	host          *runtime.Host
	manager       *hibernate.Manager
	deployer      *deploy.Deployer
	telemetry     *telemetry.Telemetry
	api           *api.Server
	// Guests may run, and call each other, before there is a gateway.
	gateway atomic.Pointer[gateway.Gateway]

	closers []func() error
}

// run starts the parts in order, serves until ctx ends, and stops them in reverse.
func (s *server) run(ctx context.Context) (err error) {
	defer func() {
		for _, closer := range slices.Backward(s.closers) {
			err = errors.Join(err, closer())
		}
	}()
	if err := s.openListeners(); err != nil {
		return err
	}
	steps := []func(context.Context) error{s.openData, s.openCatalog, s.startHost, s.startApps, s.joinCluster, s.startAPI, s.startGateway}
	for _, step := range steps {
		err := step(ctx)
		select {
		case <-ctx.Done():
			return nil // told to stop, which is why the step may have failed
		default:
		}
		if err != nil {
			return err
		}
	}
	return s.serve(ctx)
}

func (s *server) onClose(closer func() error) { s.closers = append(s.closers, closer) }

func (s *server) openData(ctx context.Context) (err error) {
	if s.dir, err = datadir.Open(s.data, s.node, s.secretKey); err != nil {
		return err
	}
	s.onClose(s.dir.Close)
	// Listening this early makes a command that comes during the start wait for it.
	socket := s.dir.Path(client.SocketName)
	if s.local, err = unixsock.Listen(socket); err != nil {
		return err
	}
	s.onClose(func() error { return os.Remove(socket) })
	s.seeds, err = seeds.Open(ctx, seeds.Config{
		Location: cmp.Or(s.store, s.dir.Path(datadir.Store)), CacheDir: s.dir.Path(datadir.Cache), CacheBytes: int64(s.cacheSize),
		Key: s.dir.Key, Log: s.log,
	})
	if err == nil {
		s.onClose(s.seeds.Close)
	}
	return err
}

func (s *server) openCatalog(ctx context.Context) (err error) {
	url := s.redis
	if url == "" {
		child, err := state.StartRedis(ctx, s.dir.Path("redis"), s.log)
		if err != nil {
			return err
		}
		s.onClose(child.Close)
		url = child.URL()
	}
	if s.catalog, err = state.Open(ctx, state.Config{URL: url, Mirror: state.StoreMirror{Store: s.seeds}, Log: s.log}); err != nil {
		return err
	}
	s.onClose(func() error {
		if err := s.catalog.Close(); err != nil {
			s.log.Warn("the last events were not stored", "error", err)
		}
		return nil
	})
	if err := s.takeLease(ctx); err != nil {
		return err
	}
	return s.dir.Commit()
}

func (s *server) startHost(ctx context.Context) (err error) {
	if err := kernel.Setup(ctx, os.Stderr); err != nil {
		return err
	}
	s.host, err = runtime.NewHost(ctx, runtime.Config{Dir: s.dir.Path("run"), VMM: s.vmm, Log: s.log, Network: network.Config{
		AppPorts: s.appPorts(),
		IsApp: func(host string) bool {
			g := s.gateway.Load()
			return g != nil && g.IsApp(host)
		},
		Serve: func(conn net.Conn, port int) {
			if g := s.gateway.Load(); g != nil {
				g.ServeInternal(conn, port)
			} else {
				conn.Close()
			}
		},
	}})
	if err != nil {
		return err
	}
	s.onClose(s.host.Close)
	if s.host.Identity().Accel != "kvm" {
		s.log.Warn("guests are emulated, which is slow and no security boundary: `torpor doctor` says why KVM is not used")
	}
	return nil
}

func (s *server) startApps(ctx context.Context) (err error) {
	volumes, err := filepath.Abs(cmp.Or(s.volumes, s.dir.Path("volumes")))
	if err != nil {
		return err
	}
	s.manager, err = hibernate.New(ctx, hibernate.Config{
		Dir: s.dir.Path(""), VolumeDir: volumes, Node: s.dir.Node, Host: s.host, Store: s.seeds, Catalog: s.catalog,
		Key: s.dir.Key, URL: s.url, MemoryBudget: s.memoryBudget, Clustered: s.peers != nil, Lease: s.lease.Err, Log: s.log,
	})
	if err != nil {
		return err
	}
	s.onClose(func() error {
		defer s.leaveCluster()
		uploads, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		return s.manager.Close(uploads)
	})
	s.deployer, err = deploy.New(deploy.Config{
		Dir: s.dir.Path("deploy"), Node: s.dir.Node, Manager: s.manager, Store: s.seeds, Catalog: s.catalog, Key: s.dir.Key, Log: s.log,
	})
	if err == nil {
		s.onClose(func() error { s.deployer.Close(); return nil })
	}
	return err
}

func (s *server) startAPI(ctx context.Context) (err error) {
	s.telemetry, err = telemetry.Setup(ctx, telemetry.Config{Endpoint: s.otlpEndpoint, Node: s.dir.Node, Apps: s.ownApps, Log: s.log})
	if err != nil {
		return err
	}
	s.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		if err := s.telemetry.Shutdown(ctx); err != nil {
			s.log.Warn("the last traces were not sent", "error", err)
		}
		return nil
	})
	vmm := s.host.Identity()
	s.api = api.New(api.Config{
		Info:    client.Info{Version: currentVersion(), Node: s.dir.Node, Domain: s.domain, VMM: vmm.VMM, Accel: vmm.Accel},
		Catalog: s.catalog, Manager: s.manager, Deployer: s.deployer, Cluster: s.cluster, Store: s.seeds, Key: s.dir.Key,
		Metrics: s.telemetry.Handler(), Log: s.log,
	})
	return nil
}

func (s *server) ownApps() (apps []app.Status) {
	for _, rec := range s.catalog.All() {
		if rec.Node == s.dir.Node && rec.Removed.IsZero() {
			apps = append(apps, s.manager.Status(rec))
		}
	}
	return apps
}

func (s *server) startGateway(context.Context) error {
	var accessLog *slog.Logger
	if s.accessLog == "-" {
		accessLog = slog.New(slog.NewJSONHandler(os.Stdout, nil))
	} else if s.accessLog != "" {
		file, err := os.OpenFile(s.accessLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return fmt.Errorf("--access-log: %w", err)
		}
		s.onClose(file.Close)
		accessLog = slog.New(slog.NewJSONHandler(file, nil))
	}
	g, err := gateway.New(gateway.Config{
		Domain: s.domain, Catalog: s.catalog, Waker: s.waker(), Ready: s.lease.Err, Admin: s.api.Remote(), Key: s.dir.Key, Store: s.seeds,
		TLS: s.tls, TrustedProxies: s.trustedProxies, Limits: s.limits, Log: s.log, AccessLog: accessLog, Telemetry: s.telemetry,
	})
	s.gateway.Store(g)
	return err
}
