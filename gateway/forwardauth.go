package gateway

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	authorityTimeout = 10 * time.Second
	maxAuthorityPage = 1 << 20
)

func newAuthorityTransport() *http.Transport {
	return &http.Transport{
		MaxIdleConnsPerHost: 32, MaxConnsPerHost: 256, IdleConnTimeout: time.Minute,
		DisableCompression: true, MaxResponseHeaderBytes: maxResponseHeader,
	}
}

// claimsIdentity matches the headers in which Authelia, authentik, oauth2-proxy and the like say who the visitor is.
func claimsIdentity(name string) bool {
	switch name {
	case "Remote-User", "Remote-Email", "Remote-Name", "Remote-Groups",
		"X-Forwarded-User", "X-Forwarded-Email", "X-Forwarded-Groups", "X-Forwarded-Preferred-Username":
		return true
	}
	return strings.HasPrefix(name, "X-Auth-Request-") || strings.HasPrefix(name, "X-Authentik-")
}

// askAuthority puts the request to the app's single sign-on service. A 2xx admits the visitor;
// any other answer, such as a redirect to the sign-in page, is theirs.
func (v *visit) askAuthority() bool {
	ctx, cancel := context.WithTimeout(v.r.Context(), authorityTimeout)
	defer cancel()
	resp, err := v.callAuthority(ctx)
	if err != nil {
		v.g.warn("forward authentication failed", v.rec, err)
		v.show(pageNoAuthority)
		return false
	}
	defer resp.Body.Close()
	body := io.LimitReader(resp.Body, maxAuthorityPage)
	if resp.StatusCode/100 != 2 {
		resp.Header.Del("Content-Length")
		v.takeHeaders(resp.Header)
		v.writeHeader(resp.StatusCode)
		v.sent, _ = io.Copy(v.w, body)
		return false
	}
	_, _ = io.Copy(io.Discard, body) // lets the connection be kept
	for name, values := range resp.Header {
		switch {
		case name == "Set-Cookie":
			v.w.Header()[name] = values
		case claimsIdentity(name):
			v.r.Header[name] = values
		}
	}
	return true
}

func (v *visit) callAuthority(ctx context.Context) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, v.rec.Access.ForwardAuth, nil)
	if err != nil {
		return nil, err
	}
	req.Header = v.r.Header.Clone()
	req.Header.Del("Expect")
	// The host that routed the request is the one to decide on, whatever a proxy says.
	req.Header.Set("X-Forwarded-Host", v.r.Host)
	req.Header.Set("X-Forwarded-Method", v.r.Method)
	req.Header.Set("X-Forwarded-Uri", v.target)
	req.Header.Set("X-Original-Method", v.r.Method)
	req.Header.Set("X-Original-Url", v.from.scheme()+"://"+v.r.Host+v.target)
	return v.g.authority.RoundTrip(req)
}
