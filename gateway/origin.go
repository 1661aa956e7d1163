package gateway

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// origin is where a request came from, as far as can be believed.
type origin struct {
	peer    netip.Addr // the other end of the connection
	client  netip.Addr // the nearest hop that is not a trusted proxy
	proxied bool       // the peer is a trusted proxy
	secure  bool       // the client used HTTPS
}

func originOf(r *http.Request, trusted []netip.Prefix) origin {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	o := origin{peer: peer.Addr().Unmap(), secure: r.TLS != nil}
	o.client = o.peer
	isTrusted := func(a netip.Addr) bool {
		return slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(a) })
	}
	if o.proxied = isTrusted(o.peer); !o.proxied {
		return o
	}
	if proto, _, _ := strings.Cut(first(r.Header, "X-Forwarded-Proto"), ","); proto != "" {
		o.secure = strings.EqualFold(strings.TrimSpace(proto), "https")
	}
	// Each proxy appends its peer, so only the right end of the list is known to be true.
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header["X-Forwarded-For"], ","), ",")) {
		addr, err := netip.ParseAddr(strings.TrimSpace(hop))
		if err != nil {
			break
		}
		if o.client = addr.Unmap(); !isTrusted(o.client) {
			break
		}
	}
	return o
}

func (o origin) scheme() string {
	if o.secure {
		return "https"
	}
	return "http"
}

// declare writes the origin into the request's headers, in place of any claim not to be believed.
func (o origin) declare(r *http.Request) {
	h := r.Header
	if !o.proxied {
		dropHeaders(h, claimsOrigin)
	}
	chain := o.peer.String()
	client := chain
	if before := h["X-Forwarded-For"]; len(before) > 0 {
		chain, client = strings.Join(before, ", ")+", "+chain, o.client.String()
	}
	values := []string{chain, client, o.scheme(), cmp.Or(first(h, "X-Forwarded-Host"), r.Host)}
	for i, name := range [...]string{"X-Forwarded-For", "X-Real-Ip", "X-Forwarded-Proto", "X-Forwarded-Host"} {
		h[name] = values[i : i+1 : i+1]
	}
}

func claimsOrigin(name string) bool {
	return strings.HasPrefix(name, "X-Forwarded-") || name == "Forwarded" || name == "X-Real-Ip"
}

// dropHeaders also catches names spelt with underscores, which CGI, WSGI and Rack take for hyphens.
func dropHeaders(h http.Header, match func(canonical string) bool) {
	for name := range h {
		meant := name
		if strings.Contains(name, "_") {
			meant = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
		}
		if match(meant) {
			delete(h, name)
		}
	}
}
