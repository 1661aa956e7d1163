// Package gateway is Torpor's front door. It routes each request by its host, holds it while
// the app wakes, and passes it on exactly once.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/telemetry"
	"torpor/seeds"
	"torpor/state"
)

// Waker gives connections to apps, whatever state they are in.
type Waker interface {
	Connect(context.Context, app.Visit) (app.Conn, error)
}

// Config is what a Gateway is made of. Domain, Catalog and Waker are required.
type Config struct {
	// Domain is the parent of every app's host name.
	Domain  string
	Catalog *state.Catalog
	Waker   Waker
	// Admin is the API, which checks tokens itself. It is served at torpor.DOMAIN, with the dashboard.
	Admin http.Handler
	Key   app.Key
	// Store keeps the certificates that come from ACME.
	Store *seeds.Store
	TLS   TLSConfig
	// TrustedProxies are the peers whose X-Forwarded headers are believed.
	TrustedProxies []netip.Prefix
	// Ready says why this node should get no traffic, for /readyz.
	Ready  func() error
	Limits Limits
	Log    *slog.Logger
	// AccessLog gets a record per request, if set.
	AccessLog *slog.Logger
	Telemetry *telemetry.Telemetry
}

// Gateway serves every app of an installation.
type Gateway struct {
	cfg    Config
	suffix string // of apps' host names

	// stopping ends when Shutdown begins, and with it the streams that would never end by themselves.
	stopping context.Context
	stop     context.CancelFunc

	visitors, guests *http.Server
	accepted         atomic.Int64 // visitors' connections, and the listeners that may add to them
	guestConns       *handoff
	securePort       atomic.Int32 // zero while there is no HTTPS listener

	certs     *certificates // nil without TLS
	crowd     crowd
	passwords *passwords
	ports     ports
	passKey   app.Key
	authority *http.Transport // asks forward authentication services
}

// New makes a gateway. It listens on nothing until Serve.
func New(cfg Config) (*Gateway, error) {
	cfg.Domain = hostName(cfg.Domain)
	if cfg.Domain == "" {
		return nil, errors.New("the gateway needs a domain: give --domain, such as localhost or apps.example.com")
	}
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	cfg.Limits = cfg.Limits.withDefaults()
	g := &Gateway{
		cfg:        cfg,
		suffix:     "." + cfg.Domain,
		guestConns: newHandoff(),
		crowd:      crowd{limits: cfg.Limits, apps: map[string]headcount{}},
		passwords:  newPasswords(),
		passKey:    passKey(cfg.Key),
		authority:  newAuthorityTransport(),
	}
	g.stopping, g.stop = context.WithCancel(context.Background())
	g.ports = ports{g: g, open: map[netip.AddrPort]*port{}}
	var err error
	if g.certs, err = newCertificates(g); err != nil {
		return nil, err
	}

	front := echo.New()
	front.Pre(g.routeByHost)
	g.mountOwnRoutes(front)
	g.visitors = g.newServer(front)
	g.visitors.ConnState = g.countConn
	g.guests = g.newServer(http.HandlerFunc(g.serveGuest))
	return g, nil
}
