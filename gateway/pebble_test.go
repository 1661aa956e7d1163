package gateway

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"torpor/internal/check"
	"torpor/internal/testenv"
)

// selfSigned writes a certificate for the names and 127.0.0.1, and returns a pool that trusts it.
func selfSigned(t testing.TB, certFile, keyFile string, names ...string) *x509.CertPool {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check.OK(t, err)
	template := &x509.Certificate{DNSNames: names, IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check.OK(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check.OK(t, err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	check.OK(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	check.OK(t, os.WriteFile(certFile, certPEM, 0o600))
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certPEM)
	return pool
}

// run starts a program that ends with the test, or when the returned function is called.
func run(t testing.TB, env []string, name string, args ...string) (pid int, stop func()) {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatalf("this test needs %s on PATH: %v", name, err)
	}
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(stop)
	return cmd.Process.Pid, stop
}

// pebble is Let's Encrypt's test CA, with a DNS server in which every name is 127.0.0.1.
type pebble struct {
	addr, dir, dns string
	api            *x509.CertPool
	stop           func()
}

func newPebble(t *testing.T) *pebble {
	p := &pebble{addr: freeAddr(t), dir: t.TempDir(), dns: serveZone(t)}
	p.api = selfSigned(t, filepath.Join(p.dir, "cert"), filepath.Join(p.dir, "key"))
	return p
}

func (p *pebble) config() TLSConfig {
	return TLSConfig{Email: "ops@example.com", CA: "https://" + p.addr + "/dir", CARoot: filepath.Join(p.dir, "cert")}
}

// start has challenges checked at the given addresses, and returns what trusts the certificates issued.
func (p *pebble) start(t *testing.T, plain, secure string) *tls.Config {
	management, file := freeAddr(t), filepath.Join(p.dir, "pebble.json")
	check.OK(t, os.WriteFile(file, fmt.Appendf(nil,
		`{"pebble": {"listenAddress": %q, "managementListenAddress": %q, "certificate": %q, "privateKey": %q, "httpPort": %d, "tlsPort": %d}}`,
		p.addr, management, filepath.Join(p.dir, "cert"), filepath.Join(p.dir, "key"),
		netip.MustParseAddrPort(plain).Port(), netip.MustParseAddrPort(secure).Port()), 0o600))
	_, p.stop = run(t, []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0"}, "pebble", "-config", file, "-dnsserver", p.dns)
	testenv.Eventually(t, "Pebble listens", func() bool { return accepts(management) && accepts(p.addr) })

	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: p.api}}}
	resp, err := client.Get("https://" + management + "/roots/0")
	check.OK(t, err)
	defer resp.Body.Close()
	root, err := io.ReadAll(resp.Body)
	check.OK(t, err)
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AppendCertsFromPEM(root)
	return trust
}

const tsigKey, tsigSecret = "torpor.", "c2VjcmV0"

// serveZone serves example.com, and takes updates that are signed with tsigKey.
func serveZone(t *testing.T) string {
	var mu sync.Mutex
	texts := map[string]dns.RR{}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		mu.Lock()
		defer mu.Unlock()
		reply, q := new(dns.Msg).SetReply(query), query.Question[0]
		header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}
		switch {
		case query.Opcode == dns.OpcodeUpdate && (query.IsTsig() == nil || w.TsigStatus() != nil):
			reply.Rcode = dns.RcodeRefused
		case query.Opcode == dns.OpcodeUpdate:
			if rr := query.Ns[0]; rr.Header().Class == dns.ClassNONE {
				delete(texts, rr.Header().Name)
			} else {
				texts[rr.Header().Name] = rr
			}
		case q.Qtype == dns.TypeA:
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IP{127, 0, 0, 1}}}
		case q.Qtype == dns.TypeSOA && q.Name == "example.com.":
			reply.Answer = []dns.RR{&dns.SOA{Hdr: header, Ns: "ns.example.com.", Mbox: "ops.example.com."}}
		case q.Qtype == dns.TypeTXT && texts[q.Name] != nil:
			reply.Answer = []dns.RR{texts[q.Name]}
		}
		_ = w.WriteMsg(reply)
	})
	stream := listen(t)
	packets, err := net.ListenPacket("udp", stream.Addr().String())
	check.OK(t, err)
	t.Cleanup(func() { packets.Close() })
	for _, server := range []*dns.Server{{Listener: stream}, {PacketConn: packets}} {
		server.Handler, server.TsigSecret = handler, map[string]string{tsigKey: tsigSecret}
		server.MsgAcceptFunc = func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept }
		go func() { _ = server.ActivateAndServe() }()
	}
	return stream.Addr().String()
}
