package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"torpor/app"
)

// retryName is how long a name is left alone after a failure: CAs limit failures, and anyone can
// start a handshake.
const retryName = 2 * time.Minute

// acme gets certificates from a CA: one for each name at its first handshake, and, given access
// to DNS, a wildcard for the domain.
type acme struct {
	g     *Gateway
	roots *x509.CertPool
	dns   *certmagic.DNS01Solver // or nil

	// Set by start, before anything is served.
	byName, wildcard *certmagic.Config
	issuer           *certmagic.ACMEIssuer

	mu     sync.Mutex
	failed map[string]time.Time
}

func newACME(g *Gateway) (a *acme, err error) {
	if g.cfg.Store == nil {
		return nil, errors.New("ACME needs a store to keep certificates in")
	}
	a = &acme{g: g, failed: map[string]time.Time{}}
	if file := g.cfg.TLS.CARoot; file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("cannot read --acme-ca-root: %w", err)
		}
		if a.roots = x509.NewCertPool(); !a.roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s has no certificate: --acme-ca-root takes a PEM file", file)
		}
	}
	if g.cfg.TLS.DNS != "" {
		a.dns, err = newDNSSolver(g.cfg.TLS.DNS)
	}
	return a, err
}

func (a *acme) start(plainPort, securePort int) error {
	// certmagic finds these ports taken, and leaves the challenges to the gateway.
	a.byName, a.issuer = a.newConfig(&certmagic.OnDemandConfig{DecisionFunc: a.decide},
		certmagic.ACMEIssuer{AltHTTPPort: plainPort, AltTLSALPNPort: securePort, DisableHTTPChallenge: plainPort == 0})
	if a.dns == nil {
		return nil
	}
	a.wildcard, _ = a.newConfig(nil, certmagic.ACMEIssuer{DNS01Solver: a.dns})
	return a.wildcard.ManageAsync(a.g.stopping, []string{"*" + a.g.suffix})
}

func (a *acme) newConfig(onDemand *certmagic.OnDemandConfig, template certmagic.ACMEIssuer) (*certmagic.Config, *certmagic.ACMEIssuer) {
	var config *certmagic.Config
	quiet := zap.NewNop() // what matters arrives as events
	cache := certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return config, nil },
		Logger:           quiet,
	})
	context.AfterFunc(a.g.stopping, cache.Stop)
	config = certmagic.New(cache, certmagic.Config{
		Storage: newCertStore(a.g.cfg.Store), OnDemand: onDemand, OnEvent: a.onEvent, Logger: quiet,
	})
	template.CA, template.Email, template.Agreed = a.g.cfg.TLS.CA, a.g.cfg.TLS.Email, true
	template.TrustedRoots, template.Logger = a.roots, quiet
	issuer := certmagic.NewACMEIssuer(config, template)
	config.Issuers = []certmagic.Issuer{issuer}
	return config, issuer
}

func (a *acme) exists(name string) bool { return a.g.isAdmin(name) || a.g.lookup(name) != nil }

func (a *acme) decide(_ context.Context, name string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case !a.exists(name):
		return fmt.Errorf("no app answers at %q", name)
	case time.Since(a.failed[name]) < retryName:
		return fmt.Errorf("the CA has just refused %q", name)
	}
	return nil
}

func (a *acme) certificate(name string, hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if label, ok := strings.CutSuffix(name, a.g.suffix); ok && a.wildcard != nil && !strings.Contains(label, ".") {
		return a.wildcard.GetCertificate(hello)
	}
	if !a.exists(name) {
		return nil, fmt.Errorf("no app answers at %q", name)
	}
	// An order goes on when the visitor that caused it leaves. It ends at its first failure, where
	// certmagic would hold the handshake through minutes of retries.
	ctx, giveUp := context.WithCancel(context.Background())
	return a.byName.GetCertificateWithContext(context.WithValue(ctx, giveUpKey{}, giveUp), hello)
}

type giveUpKey struct{}

func (a *acme) answerChallenge(w http.ResponseWriter, r *http.Request) bool {
	return certmagic.LooksLikeHTTPChallenge(r) && a.exists(hostName(r.Host)) && a.issuer.HandleHTTPChallenge(w, r)
}

func (a *acme) onEvent(ctx context.Context, event string, data map[string]any) error {
	if event != "cert_obtained" && event != "cert_failed" {
		return nil
	}
	name, _ := data["identifier"].(string)
	message := "got a certificate for " + name
	if event == "cert_failed" {
		message = fmt.Sprintf("cannot get a certificate for %s: %v; check its DNS records, and that ports 80 and 443 reach this server", name, data["error"])
		a.g.cfg.Log.Warn(message)
		a.mu.Lock()
		makeRoom(a.failed)
		a.failed[name] = time.Now()
		a.mu.Unlock()
		if giveUp, ok := ctx.Value(giveUpKey{}).(context.CancelFunc); ok {
			giveUp()
		}
	} else {
		a.g.cfg.Log.Info(message)
	}
	if rec := a.g.lookup(name); rec != nil {
		a.g.cfg.Catalog.AddEvent(rec.ID, app.Event{Time: time.Now(), Kind: "certificate", Message: message})
	}
	return nil
}
