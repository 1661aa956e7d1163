package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/runtime/guest"
)

const doomedServer = "TORPOR_TEST_DOOMED_SERVER"

func TestMain(m *testing.M) {
	if id := os.Getenv(doomedServer); id != "" {
		if _, err := New(Config{ID: id}); err != nil {
			panic(err)
		}
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	testenv.Main(m)
}

// The tests' own namespace plays the host. Every address below belongs to it or to a
// namespace that a test has made.
const (
	hostPublic  = "203.0.113.1"
	webServer   = "203.0.113.2"
	database    = "192.168.7.2"
	hostPrivate = "192.168.7.1"
	patience    = 30 * time.Second
)

// machine is a namespace in which a test listens and dials.
type machine struct {
	namespace
	t testing.TB
}

func theHost(t testing.TB) machine { return machine{namespace{check.Get(home())(t)}, t} }

func newMachine(t testing.TB) machine {
	ns, err := newNamespace()
	check.OK(t, err)
	t.Cleanup(func() { ns.close() })
	return machine{ns, t}
}

func (m machine) sh(script string) string {
	m.t.Helper()
	var out []byte
	err := m.do(func() (err error) {
		out, err = exec.Command("sh", "-ec", script).CombinedOutput()
		return err
	})
	if err != nil {
		m.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// neighbour wires a machine to the host, which is its default route.
func neighbour(t testing.TB, link, hostAddr, addr string) machine {
	m, host := newMachine(t), theHost(t)
	check.OK(t, addVeth(link, m.namespace))
	t.Cleanup(func() { host.sh("ip link del " + link) })
	host.sh(fmt.Sprintf("ip addr add %s/24 dev %s; ip link set %[2]s up", hostAddr, link))
	m.sh(fmt.Sprintf("ip addr add %s/24 dev uplink; ip link set uplink up; ip route add default via %s", addr, hostAddr))
	return m
}

func internet(t testing.TB) machine { return neighbour(t, "wan", hostPublic, webServer) }
func lan(t testing.TB) machine      { return neighbour(t, "lan", hostPrivate, database) }

func newNetwork(t testing.TB, cfg Config) *Network {
	n, err := New(cfg)
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, n.Close()) })
	return n
}

// vm is a guest made of this kernel: a namespace whose tap is joined to a slot's.
type vm struct {
	machine
	slot *Slot
}

func newVM(t testing.TB, n *Network) vm {
	slot, err := n.NewSlot(os.Getuid())
	check.OK(t, err)
	return plugIn(t, slot)
}

func plugIn(t testing.TB, slot *Slot) vm {
	m := newMachine(t)
	inner, outer := openTap(t, m.namespace), openTap(t, slot.ns)
	m.sh(fmt.Sprintf(`ip link set tap0 address %s up; ip addr add %s/30 dev tap0; ip link set lo up
		ip neigh add %s lladdr %s dev tap0; ip route add default via %[3]s`, guest.MAC, guest.Address, guest.Gateway, guest.GatewayMAC))
	pump := func(to, from *os.File) {
		frame := make([]byte, 1<<17)
		for n, err := from.Read(frame); err == nil; n, err = from.Read(frame) {
			_, _ = to.Write(frame[:n])
		}
	}
	go pump(inner, outer)
	go pump(outer, inner)
	return vm{m, slot}
}

func openTap(t testing.TB, ns namespace) *os.File {
	var fd int
	check.OK(t, ns.do(func() (err error) {
		fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	}))
	request := check.Get(unix.NewIfreq(Tap))(t)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	check.OK(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	check.OK(t, unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4))
	tap := os.NewFile(uintptr(fd), Tap)
	t.Cleanup(func() { tap.Close() })
	return tap
}

// echo listens, greets each visitor with the address that it came from, and then echoes.
func (m machine) echo(addr string) {
	var listener net.Listener
	check.OK(m.t, m.do(func() (err error) {
		listener, err = net.Listen("tcp4", addr)
		return err
	}))
	m.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = conn.Write(conn.RemoteAddr().(*net.TCPAddr).IP.To4())
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
}

func (m machine) dial(transport, addr string, timeout time.Duration) (conn net.Conn, err error) {
	err = m.do(func() error {
		conn, err = net.DialTimeout(transport, addr, timeout)
		return err
	})
	if err == nil {
		m.t.Cleanup(func() { conn.Close() })
		err = conn.SetDeadline(time.Now().Add(timeout))
	}
	return conn, err
}

// reach connects to an echo server, and returns the source address that it saw.
func (m machine) reach(addr string) (net.Conn, string) {
	m.t.Helper()
	conn, err := m.dial("tcp4", addr, patience)
	check.OK(m.t, err)
	var seen [4]byte
	_, err = io.ReadFull(conn, seen[:])
	check.OK(m.t, err)
	return conn, netip.AddrFrom4(seen).String()
}

func (m machine) reaches(addr string) bool {
	_, err := m.dial("tcp4", addr, 300*time.Millisecond)
	return err == nil
}

func (m machine) refused(addr string) {
	m.t.Helper()
	if _, err := m.dial("tcp4", addr, patience); !errors.Is(err, syscall.ECONNREFUSED) {
		m.t.Errorf("connecting to %s: got %v, want it refused", addr, err)
	}
}

func roundTrip(conn net.Conn) error {
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func wantCut(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := roundTrip(conn); err == nil || os.IsTimeout(err) {
		t.Errorf("got %v, want the connection cut at once", err)
	}
}

func allow(t *testing.T, g vm, targets ...string) {
	t.Helper()
	var parsed []netip.AddrPort
	for _, target := range targets {
		parsed = append(parsed, netip.MustParseAddrPort(target))
	}
	check.OK(t, g.slot.Allow(parsed))
}

// hostState is all that a server may change on the host.
func hostState(t *testing.T) string {
	state := theHost(t).sh("nft -s list ruleset; ip -br link | cut -d' ' -f1; ip route; grep . /proc/sys/net/ipv4/conf/*/forwarding")
	return strings.TrimSpace(state)
}

func within30s(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
