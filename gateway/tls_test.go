package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/seeds"
)

func openStore(t *testing.T, dir string) *seeds.Store {
	store, err := seeds.Open(t.Context(), seeds.Config{Location: dir, CacheDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)})
	check.OK(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

func ownCertRig(t *testing.T) *rig {
	files := TLSConfig{CertFile: filepath.Join(t.TempDir(), "cert"), KeyFile: filepath.Join(t.TempDir(), "key")}
	pool := selfSigned(t, files.CertFile, files.KeyFile, "*.apps.test")
	r := newRig(t, Config{Domain: "apps.test", TLS: files})
	r.transport.TLSClientConfig = &tls.Config{RootCAs: pool}
	return r
}

func (r *rig) handshake(name string) (*tls.ConnectionState, error) {
	conn, err := tls.Dial("tcp", r.secure, &tls.Config{ServerName: name, RootCAs: r.transport.TLSClientConfig.RootCAs})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return new(conn.ConnectionState()), nil
}

func TestHTTPS_WithOwnCertificate(t *testing.T) {
	r := ownCertRig(t)
	r.add("a", mirror)
	got := r.get("https://a.apps.test/")
	check.Equal(t, "protocol", got.Proto, "HTTP/2.0")
	check.Equal(t, "scheme", got.Header.Get("Saw-X-Forwarded-Proto"), "https")
	port := strconv.Itoa(int(netip.MustParseAddrPort(r.secure).Port()))
	for _, host := range []string{"a.apps.test", "torpor.apps.test"} {
		check.Equal(t, "redirect", r.get("http://"+host+":80/p?q").Header.Get("Location"), "https://"+host+":"+port+"/p?q")
	}
	check.Equal(t, "a probe", r.get("http://torpor.apps.test/healthz").StatusCode, 200)
	opened := r.get(ShareLink(app.Key{}, r.add("b", mirror, private), "https://b.apps.test", time.Now().Add(time.Hour)))
	check.Equal(t, "cookie", strings.HasPrefix(cookieOf(t, opened), "__Host-") && opened.Cookies()[0].Secure, true)

	r.transport.TLSClientConfig = &tls.Config{RootCAs: selfSigned(t, r.cfg.TLS.CertFile, r.cfg.TLS.KeyFile, "*.apps.test")}
	testenv.Eventually(t, "the renewed certificate is served", func() bool {
		_, err := r.handshake("none.apps.test")
		return err == nil
	})
}

func TestClientHello_WakesOnlyAppsThatAnyRequestWould(t *testing.T) {
	r := ownCertRig(t)
	r.add("private", mirror, private)
	r.add("monitored", mirror, func(rec *app.Record) { rec.Release.Config.Answers = []app.Answer{{Path: "/up"}} })
	public := r.add("public", mirror)
	for _, name := range []string{"private", "monitored", "none", "public"} {
		_, err := r.handshake(name + ".apps.test")
		check.OK(t, err)
	}
	testenv.Eventually(t, "the public app is woken", func() bool { return r.waker.lastVisit().App == public.ID })
	r.settle()
	check.Equal(t, "visits", r.waker.visits.Load(), 1)
}

func TestACME_IssuesForNamesThatExistAndSharesBetweenNodes(t *testing.T) {
	ca, dir := newPebble(t), t.TempDir()
	node := func(cfg Config) *rig {
		cfg.Domain, cfg.Store, cfg.TLS, cfg.Limits.Header = "example.com", openStore(t, dir), ca.config(), time.Minute
		return newRig(t, cfg)
	}
	one := node(Config{})
	two := node(Config{Catalog: one.catalog})
	trust := ca.start(t, two.plain, two.secure) // the CA reaches the node that did not ask
	one.transport.TLSClientConfig, two.transport.TLSClientConfig = trust, trust.Clone()
	rec := one.add("shop", say("shop"), func(rec *app.Record) { rec.Domains = []string{"shop.example.org"} })

	got := one.get("https://shop.example.org/")
	check.Equal(t, "body", got.body, "shop")
	for _, name := range []string{"none.example.com", "example.org", ""} {
		_, err := one.handshake(name)
		check.Equal(t, "refused "+name, err != nil, true)
	}
	refs, err := one.cfg.Store.Refs(t.Context(), "certs/")
	check.OK(t, err)
	check.Equal(t, "an order for an unknown name", strings.Contains(strings.Join(refs, " "), "none"), false)

	ca.stop()
	state, err := two.handshake("shop.example.org")
	check.OK(t, err)
	check.Equal(t, "the same certificate", state.PeerCertificates[0].Equal(got.TLS.PeerCertificates[0]), true)

	_, err = one.handshake("shop.example.com")
	check.Equal(t, "refused with the CA down", err != nil, true)
	testenv.Eventually(t, "an event says why", func() bool {
		events, _ := one.catalog.Events(t.Context(), rec.ID)
		return len(events) == 2 && strings.Contains(events[0].Message+events[1].Message, "cannot get a certificate for shop.example.com")
	})
	check.Equal(t, "left alone for a while", one.certs.acme.decide(t.Context(), "shop.example.com") != nil, true)
}

func TestACME_WildcardByDNS(t *testing.T) {
	ca := newPebble(t)
	trust := ca.start(t, freeAddr(t), freeAddr(t))
	for name, value := range map[string]string{
		"RFC2136_NAMESERVER": ca.dns, "RFC2136_TSIG_KEY": "Torpor", "RFC2136_TSIG_SECRET": tsigSecret, "TORPOR_DNS_RESOLVERS": ca.dns,
	} {
		t.Setenv(name, value)
	}
	config := ca.config()
	config.DNS = "rfc2136"
	r := newRig(t, Config{Domain: "apps.example.com", Store: openStore(t, t.TempDir()), TLS: config})
	r.transport.TLSClientConfig = trust
	r.add("a", say("a"))
	testenv.Eventually(t, "the wildcard is served", func() bool {
		_, err := r.handshake("none.apps.example.com")
		return err == nil
	})
	got := r.get("https://a.apps.example.com/")
	check.Equal(t, "body", got.body, "a")
	check.Equal(t, "name", got.TLS.PeerCertificates[0].DNSNames[0], "*.apps.example.com")
	check.Equal(t, "an unknown app", r.get("https://none.apps.example.com/").StatusCode, http.StatusNotFound)
}

func TestTLSConfig_MistakesNameTheFix(t *testing.T) {
	store := openStore(t, t.TempDir())
	t.Setenv("CLOUDFLARE_API_TOKEN", "")
	for fix, config := range map[string]TLSConfig{
		"give both": {CertFile: "x"}, "--tls-cert": {CertFile: "missing", KeyFile: "missing"}, "--acme-email": {DNS: "rfc2136"},
		"PEM": {Email: "x", CARoot: "page.html"}, "rfc2136 or cloudflare": {Email: "x", DNS: "other"},
		"RFC2136_NAMESERVER": {Email: "x", DNS: "rfc2136"}, "CLOUDFLARE_API_TOKEN": {Email: "x", DNS: "cloudflare"},
	} {
		if _, err := New(Config{Domain: "test", Store: store, TLS: config}); err == nil || !strings.Contains(err.Error(), fix) {
			t.Errorf("%+v: got %v, want %q in it", config, err, fix)
		}
	}
}

func TestCertStore_KeepsFilesAndLocksAcrossNodes(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	one, two := newCertStore(openStore(t, dir)), newCertStore(openStore(t, dir))
	for _, key := range []string{"ca/a/a.crt", "ca/a/a.key", "ca/b/b.crt", "ca/b/b.crt", "cab/c"} {
		check.OK(t, one.Store(ctx, key, []byte(key)))
	}
	keys, err := two.List(ctx, "ca", false)
	check.OK(t, err)
	check.Equal(t, "list", strings.Join(keys, " "), "ca/a ca/b")
	check.OK(t, two.Delete(ctx, "ca/a"))
	_, err = one.Load(ctx, "ca/a/a.key")
	check.Equal(t, "deleted", errors.Is(err, fs.ErrNotExist), true)
	check.Equal(t, "kept", one.Exists(ctx, "ca/b/b.crt"), true)

	check.OK(t, one.Lock(ctx, "issue"))
	brief, cancel := context.WithTimeout(ctx, 2*lockPoll)
	defer cancel()
	check.Equal(t, "a held lock", errors.Is(two.Lock(brief, "issue"), context.DeadlineExceeded), true)
	check.OK(t, one.Unlock(ctx, "issue"))
	_, err = one.swap(ctx, certLocks+"abandoned", "", time.Now().Add(-2*lockLife), nil)
	check.OK(t, err)
	for _, name := range []string{"issue", "abandoned"} {
		check.OK(t, two.Lock(ctx, name))
		check.OK(t, two.Unlock(ctx, name))
	}
}

func TestCertEntry_OpensFormat1AndRefusesNewer(t *testing.T) {
	saved, err := os.ReadFile("testdata/cert-entry-v1.json")
	check.OK(t, err)
	entry, err := parseCertEntry(saved)
	check.OK(t, err)
	check.Equal(t, "value", string(entry.Value), "hello")
	_, err = parseCertEntry([]byte(`{"format":2}`))
	check.Equal(t, "refused", err != nil && strings.Contains(err.Error(), "upgrade"), true)
}
