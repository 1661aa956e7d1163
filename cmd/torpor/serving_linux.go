package main

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// serve returns once ctx has ended and the requests in flight have been answered.
func (s *server) serve(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	local, front := &http.Server{Handler: s.api.Local(), ReadHeaderTimeout: time.Minute}, s.gateway.Load()
	failed := make(chan error, 2)
	var tasks sync.WaitGroup
	tasks.Go(func() { failed <- local.Serve(s.local) })
	tasks.Go(func() { failed <- front.Serve(s.plain, s.secure) })
	tasks.Go(func() { s.seeds.RunGC(ctx) })
	if s.cluster != nil {
		s.cluster.Start(s.peers, s.api.Peer())
	}
	s.announce()

	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	s.log.Info("stopping: finishing requests, then hibernating every app")
	s.notify(daemon.SdNotifyStopping)
	cancel()
	s.api.Interrupt()
	grace, endGrace := context.WithTimeout(context.Background(), s.grace)
	defer endGrace()
	if errors.Join(front.Shutdown(grace), local.Shutdown(grace), s.finishPeers(grace)) != nil {
		s.log.Warn("requests were cut off: --shutdown-grace gives them longer")
		local.Close()
	}
	tasks.Wait()
	return err
}

func (s *server) announce() {
	vmm := s.host.Identity()
	log := s.log.With("listen", s.plain.Addr().String())
	if s.secure != nil {
		log = log.With("tls_listen", s.secure.Addr().String())
	}
	log.Info("serving", "apps", s.url("APP"), "vmm", vmm.VMM, "accel", vmm.Accel, "node", s.dir.Node, "data", s.dir.Path(""))
	s.notify(daemon.SdNotifyReady)
}

func (s *server) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		s.log.Warn("systemd could not be told", "state", state, "error", err)
	}
}
