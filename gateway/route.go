package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/dashboard"
)

// adminLabel is the one name under the domain that no app can take.
const adminLabel = "torpor"

// hostName reduces a Host header to the name that records use.
func hostName(host string) string {
	if i := strings.LastIndexByte(host, ':'); i > strings.LastIndexByte(host, ']') {
		host = host[:i]
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

func (g *Gateway) isAdmin(host string) bool {
	label, ok := strings.CutSuffix(host, g.suffix)
	return ok && label == adminLabel
}

// lookup returns the app that answers at a host name, or nil.
func (g *Gateway) lookup(host string) *app.Record {
	var rec *app.Record
	if label, ok := strings.CutSuffix(host, g.suffix); ok {
		if label == adminLabel {
			return nil
		}
		rec = g.cfg.Catalog.ByName(label)
	}
	if rec == nil {
		rec = g.cfg.Catalog.ByDomain(host)
	}
	if rec == nil || rec.Release.Generation == "" {
		return nil
	}
	return rec
}

// IsApp says whether an app answers at the host.
func (g *Gateway) IsApp(host string) bool { return g.lookup(hostName(host)) != nil }

// routeByHost runs before Echo's router, which so sees only the gateway's own routes and
// never cleans or decodes an app's path.
func (g *Gateway) routeByHost(own echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		w, r := c.Response().Writer, c.Request()
		g.boundBody(w, r)
		if g.certs.answerChallenge(w, r) {
			return nil
		}
		host := hostName(r.Host)
		v := g.newVisit(w, r, g.lookup(host), g.cfg.TrustedProxies)
		admin := g.isAdmin(host)
		switch {
		case v.rec == nil && isProbe(r) && (admin || g.isNode(host)):
			return own(c)
		case (v.rec != nil || admin) && !v.from.secure && g.securePort.Load() != 0:
			g.redirectToHTTPS(w, host, v.target)
		case admin:
			c.SetRequest(unboundOnceRead(w, r))
			return own(c)
		default:
			v.serve()
		}
		return nil
	}
}

// serveGuest serves apps to apps. A guest is never a trusted proxy, and cannot reach the API.
func (g *Gateway) serveGuest(w http.ResponseWriter, r *http.Request) {
	g.boundBody(w, r)
	g.newVisit(w, r, g.lookup(hostName(r.Host)), nil).serve()
}

func (g *Gateway) redirectToHTTPS(w http.ResponseWriter, host, target string) {
	if port := int(g.securePort.Load()); port != 443 {
		host = net.JoinHostPort(host, strconv.Itoa(port))
	}
	w.Header().Set("Location", "https://"+host+target)
	w.WriteHeader(http.StatusPermanentRedirect)
}

func isProbe(r *http.Request) bool { return r.URL.Path == "/healthz" || r.URL.Path == "/readyz" }

// isNode says whether the host is how a load balancer would address this machine.
func (g *Gateway) isNode(host string) bool {
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil || host == g.cfg.Domain || host == "localhost"
}

func (g *Gateway) mountOwnRoutes(e *echo.Echo) {
	read := []string{http.MethodGet, http.MethodHead}
	e.Match(read, "/healthz", func(c echo.Context) error { return c.String(http.StatusOK, "ok\n") })
	e.Match(read, "/readyz", func(c echo.Context) error {
		if g.cfg.Ready != nil {
			if err := g.cfg.Ready(); err != nil {
				g.cfg.Log.Debug("not ready", "error", err)
				return c.String(http.StatusServiceUnavailable, "not ready\n")
			}
		}
		return c.String(http.StatusOK, "ready\n")
	})
	if g.cfg.Admin != nil {
		e.Any("/*", echo.WrapHandler(g.cfg.Admin))
		dashboard.Mount(e)
	}
}
