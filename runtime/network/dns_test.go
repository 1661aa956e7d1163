package network

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"torpor/internal/check"
	"torpor/runtime/guest"
)

// useResolvers replaces resolv.conf, in the tests' own mount namespace.
func useResolvers(t *testing.T, content string) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	check.OK(t, os.WriteFile(path, []byte(content), 0o644))
	check.OK(t, unix.Mount(path, resolvConf, "", unix.MS_BIND, ""))
	t.Cleanup(func() { check.OK(t, unix.Unmount(resolvConf, unix.MNT_DETACH)) })
}

// stubResolver answers where systemd-resolved does. big.example has 100 addresses.
func stubResolver(t *testing.T) {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		name := query.Question[0].Name
		for i := range map[string]int{"web.example.": 1, "big.example.": 100}[name] {
			reply.Answer = append(reply.Answer, check.Get(dns.NewRR(fmt.Sprintf("%s A 203.0.113.%d", name, i+2)))(t))
		}
		if reply.Answer == nil {
			reply.Rcode = dns.RcodeNameError
		}
		if w.LocalAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		_ = w.WriteMsg(reply)
	})
	const addr = "127.0.0.53:53"
	packets, streams := check.Get(net.ListenPacket("udp4", addr))(t), check.Get(net.Listen("tcp4", addr))(t)
	t.Cleanup(func() { packets.Close(); streams.Close() })
	go func() { _ = dns.ActivateAndServe(nil, packets, handler) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, handler) }()
}

func (g vm) ask(transport, name string, kind uint16) *dns.Msg {
	conn := dns.Conn{Conn: check.Get(g.dial(transport, guest.Gateway+":53", patience))(g.t)}
	check.OK(g.t, conn.WriteMsg(new(dns.Msg).SetQuestion(name, kind)))
	return check.Get(conn.ReadMsg())(g.t)
}

func TestDNS_AsksTheHostsResolversInTurn(t *testing.T) {
	stubResolver(t)
	useResolvers(t, "# nobody listens on the first\nnameserver 127.0.0.9\nnameserver 127.0.0.53\n")
	g := newVM(t, newNetwork(t, Config{}))
	check.Get(check.Get(g.dial("udp4", guest.Gateway+":53", patience))(t).Write([]byte("no query")))(t)

	if reply := g.ask("udp4", "web.example.", dns.TypeA); len(reply.Answer) != 1 || reply.Answer[0].(*dns.A).A.String() != webServer {
		t.Errorf("a known name: %v", reply)
	}
	if reply := g.ask("udp4", "none.example.", dns.TypeA); reply.Rcode != dns.RcodeNameError {
		t.Errorf("an unknown name: %v", reply)
	}
	if !g.ask("udp4", "big.example.", dns.TypeA).Truncated || len(g.ask("tcp4", "big.example.", dns.TypeA).Answer) != 100 {
		t.Error("a long answer must be marked as cut over UDP, and be whole over TCP")
	}
	if reply := g.ask("tcp4", "web.example.", dns.TypeAXFR); reply.Rcode != dns.RcodeRefused {
		t.Errorf("a zone transfer: %v", reply)
	}
}

func TestApps_AreReachedThroughTheGatewayWithNoResolver(t *testing.T) {
	useResolvers(t, "")
	g := newVM(t, newNetwork(t, Config{
		IsApp:    func(host string) bool { return host == "shop.example" },
		AppPorts: []int{8080, 443},
		Serve: func(conn net.Conn, port int) {
			fmt.Fprint(conn, port)
			conn.Close()
		},
	}))
	addr := g.ask("udp4", "Shop.Example.", dns.TypeA).Answer[0].(*dns.A).A.String()
	for _, port := range []string{"8080", "443"} {
		if got := check.Get(io.ReadAll(check.Get(g.dial("tcp4", addr+":"+port, patience))(t)))(t); string(got) != port {
			t.Errorf("port %s was served as %q", port, got)
		}
	}
	if reply := g.ask("udp4", "shop.example.", dns.TypeAAAA); reply.Rcode != dns.RcodeSuccess || len(reply.Answer) != 0 {
		t.Errorf("an app's IPv6 address: %v", reply)
	}
	if reply := g.ask("udp4", "web.example.", dns.TypeA); reply.Rcode != dns.RcodeServerFailure {
		t.Errorf("another name: %v", reply)
	}
}
