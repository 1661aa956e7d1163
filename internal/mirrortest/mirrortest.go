// Package mirrortest gives a test's guests an internet of one host, which serves the packages
// that scripts/fetch-packages put in TORPOR_PACKAGES. The package's TestMain must isolate it.
package mirrortest

import (
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"torpor/internal/check"
)

const (
	host    = "packages.example.com" // in httptest's certificate
	address = "203.0.113.2"
)

// Start returns the flags with which `torpor deploy` builds from the mirror.
func Start(t *testing.T) []string {
	t.Helper()
	dir := os.Getenv("TORPOR_PACKAGES")
	if dir == "" {
		t.Skip("it needs the examples' packages, which `make test-apps` and `make bench` fetch")
	}
	mux := http.NewServeMux()
	mux.Handle("GET /files/", http.StripPrefix("/files", http.FileServer(http.Dir(dir))))
	mux.Handle("GET /npm/{name...}", readRegistry(t, filepath.Join(dir, "npm"), "https://"+host+"/files/npm/"))
	server := &httptest.Server{Listener: listenOutside(t), Config: &http.Server{Handler: mux}}
	server.StartTLS()
	t.Cleanup(server.Close)
	resolve(t)

	var flags []string
	for _, arg := range []string{
		"npm_config_registry=https://" + host + "/npm/", "npm_config_audit=false", "npm_config_update_notifier=false",
		"npm_config_ca=" + string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		"PIP_NO_INDEX=1", "PIP_FIND_LINKS=https://" + host + "/files/pip/", "PIP_TRUSTED_HOST=" + host,
	} {
		flags = append(flags, "--build-arg", arg)
	}
	return flags
}

// listenOutside listens in a namespace of its own, since guests reach no port of their host.
func listenOutside(t *testing.T) (listener net.Listener) {
	sh := func(script string) {
		if output, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
	}
	path := filepath.Join(t.TempDir(), "net")
	t.Setenv("OUTSIDE", path)
	sh(`touch "$OUTSIDE"; unshare --net="$OUTSIDE" true
		ip link add wan type veth peer name uplink netns "$OUTSIDE"; ip address add 203.0.113.1/24 dev wan; ip link set wan up
		nsenter --net="$OUTSIDE" sh -ec 'ip address add ` + address + `/24 dev uplink; ip link set uplink up'`)
	t.Cleanup(func() { sh(`ip link delete wan; umount "$OUTSIDE"`) })
	outside := check.Get(netns.GetFromPath(path))(t)
	defer outside.Close()
	var thread errgroup.Group
	thread.Go(func() (err error) {
		runtime.LockOSThread() // so that the thread ends with this goroutine
		if err = netns.Set(outside); err == nil {
			listener, err = net.Listen("tcp4", address+":443")
		}
		return err
	})
	check.OK(t, thread.Wait())
	return listener
}

// resolve makes the mirror's the only name that exists.
func resolve(t *testing.T) {
	const resolvConf = "/etc/resolv.conf"
	own := filepath.Join(t.TempDir(), "resolv.conf")
	check.OK(t, os.WriteFile(own, []byte("nameserver 127.0.0.53\n"), 0o644))
	check.OK(t, unix.Mount(own, resolvConf, "", unix.MS_BIND, ""))
	t.Cleanup(func() { check.OK(t, unix.Unmount(resolvConf, unix.MNT_DETACH)) })

	record, packets := check.Get(dns.NewRR(host+". A "+address))(t), check.Get(net.ListenPacket("udp4", "127.0.0.53:53"))(t)
	t.Cleanup(func() { packets.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			if question := query.Question[0]; question.Name != record.Header().Name {
				reply.Rcode = dns.RcodeNameError
			} else if question.Qtype == dns.TypeA {
				reply.Answer = []dns.RR{record}
			}
			_ = w.WriteMsg(reply)
		}))
	}()
}
