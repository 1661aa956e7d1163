package gateway

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"torpor/app"
)

// acmeALPN is the protocol that a CA asks for when it checks a TLS-ALPN challenge.
const acmeALPN = "acme-tls/1"

// TLSConfig says where certificates come from. The zero value is no HTTPS.
type TLSConfig struct {
	// CertFile and KeyFile are the operator's own certificate, used for every name that it covers.
	CertFile, KeyFile string
	// Email turns ACME on, and accepts the CA's terms.
	Email string
	// CA is an ACME directory's URL; the default is Let's Encrypt. CARoot is a PEM file to trust it by.
	CA, CARoot string
	// DNS is "rfc2136" or "cloudflare". With it, one wildcard certificate covers the domain.
	DNS string
}

// certificates picks the certificate for each handshake.
type certificates struct {
	g      *Gateway
	config *tls.Config
	own    *ownCertificate // or nil
	acme   *acme           // or nil
}

func newCertificates(g *Gateway) (c *certificates, err error) {
	cfg := g.cfg.TLS
	switch {
	case cfg == TLSConfig{}:
		return nil, nil
	case (cfg.CertFile == "") != (cfg.KeyFile == ""):
		return nil, errors.New("--tls-cert and --tls-key go together: give both")
	case cfg.Email == "" && cfg.CA+cfg.CARoot+cfg.DNS != "":
		return nil, errors.New("ACME needs an address for the CA to write to: give --acme-email")
	}
	c = &certificates{g: g}
	c.config = &tls.Config{GetCertificate: c.choose, NextProtos: []string{"h2", "http/1.1", acmeALPN}}
	if cfg.CertFile != "" {
		c.own = &ownCertificate{g: g}
		if err := c.own.load(); err != nil {
			return nil, err
		}
	}
	if cfg.Email != "" {
		c.acme, err = newACME(g)
	}
	return c, err
}

func (c *certificates) start(plainPort, securePort int) error {
	if c.acme == nil {
		return nil
	}
	return c.acme.start(plainPort, securePort)
}

func (c *certificates) answerChallenge(w http.ResponseWriter, r *http.Request) bool {
	return c != nil && c.acme != nil && c.acme.answerChallenge(w, r)
}

func (c *certificates) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	name := hostName(hello.ServerName)
	if !slices.Contains(hello.SupportedProtos, acmeALPN) {
		c.g.wakeEarly(name)
	}
	if c.own != nil {
		if cert := c.own.current(); c.acme == nil || name == "" || cert.Leaf.VerifyHostname(name) == nil {
			return cert, nil
		}
	}
	return c.acme.certificate(name, hello)
}

// wakeEarly overlaps a wake with the rest of the handshake, but only for an app that any request
// would wake: not a private one, nor one with rules that keep it asleep.
func (g *Gateway) wakeEarly(host string) {
	rec := g.lookup(host)
	if rec == nil || isPrivate(rec) || len(rec.Release.Config.Answers) > 0 {
		return
	}
	go func() {
		conn, err := g.connect(g.stopping, app.Visit{App: rec.ID, Why: "TLS handshake"})
		if err == nil { // the request that follows reports a failure
			conn.Release(conn.Reused())
		}
	}()
}

// ownCertificate follows the operator's files, so that a renewal needs no restart.
type ownCertificate struct {
	g        *Gateway
	mu       sync.Mutex
	cert     *tls.Certificate
	modified time.Time // of the file that cert came from
	checked  time.Time
}

func (o *ownCertificate) load() error {
	cfg := o.g.cfg.TLS
	info, err := os.Stat(cfg.CertFile)
	if err != nil {
		return fmt.Errorf("cannot read --tls-cert: %w", err)
	}
	if info.ModTime().Equal(o.modified) {
		return nil
	}
	cert, err := tls.LoadX509KeyPair(cfg.CertFile, cfg.KeyFile)
	if err != nil {
		return fmt.Errorf("--tls-cert and --tls-key must be a PEM certificate chain and its key: %w", err)
	}
	o.cert, o.modified = &cert, info.ModTime()
	return nil
}

func (o *ownCertificate) current() *tls.Certificate {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.checked) > time.Second {
		o.checked = time.Now()
		if err := o.load(); err != nil {
			o.g.cfg.Log.Warn("keeping the previous certificate", "error", err)
		}
	}
	return o.cert
}
