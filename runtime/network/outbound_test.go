package network

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/runtime/guest"
)

func TestOutbound_ReachesTheInternetAsTheHost(t *testing.T) {
	internet(t).echo(":443")
	conn, seen := newVM(t, newNetwork(t, Config{})).reach(webServer + ":443")
	if seen != hostPublic {
		t.Errorf("the server saw %s", seen)
	}
	check.OK(t, roundTrip(conn))
}

func TestOutbound_RefusesTheHostAndPrivateNetworksAtOnce(t *testing.T) {
	internet(t)
	private := lan(t)
	private.echo(":5432")
	host := theHost(t)
	host.echo(":22")
	others := []string{"10.9.8.7", "172.20.0.2", "100.100.0.2"}
	for _, addr := range others {
		private.sh("ip addr add " + addr + " dev uplink")
		host.sh("ip route add " + addr + " dev lan")
	}
	g := newVM(t, newNetwork(t, Config{}))
	for _, addr := range append(others, database) {
		host.reach(addr + ":5432")
		g.refused(addr + ":5432")
	}
	for _, addr := range []string{hostPublic, hostPrivate, guest.Gateway} {
		g.refused(addr + ":22")
	}
	for _, addr := range []string{database, hostPublic} {
		if err := roundTrip(check.Get(g.dial("udp4", addr+":53", patience))(t)); !errors.Is(err, syscall.EHOSTUNREACH) {
			t.Errorf("UDP to %s: got %v, want it refused", addr, err)
		}
	}
}

func TestOutbound_FailsEveryTimeWhereTheHostHasNoRoute(t *testing.T) {
	g := newVM(t, newNetwork(t, Config{}))
	for range 20 {
		g.refused(webServer + ":443")
	}
}

func TestOutbound_RefusesAContainersPublishedPort(t *testing.T) {
	internet(t)
	lan(t).echo(":5432")
	host := theHost(t)
	host.sh(`nft 'add table ip docker; add chain ip docker ports { type nat hook prerouting priority dstnat; }
		add rule ip docker ports tcp dport 5432 dnat to ` + database + `'`)
	t.Cleanup(func() { host.sh("nft delete table ip docker") })
	g := newVM(t, newNetwork(t, Config{}))
	g.refused(hostPublic + ":5432")
	g.refused(webServer + ":5432")
	allow(t, g, hostPublic+":5432")
	g.reach(hostPublic + ":5432")
}

// Nothing is sent: on a cloud machine, such addresses are real.
func TestRules_RefuseLinkLocalMulticastAndIPv6(t *testing.T) {
	slot := machine{check.Get(newNetwork(t, Config{}).NewSlot(os.Getuid()))(t).ns, t}
	rules := slot.sh("nft list chain ip torpor forward")
	for _, closed := range []string{"169.254.0.0/16", "168.63.129.16", "224.0.0.0/3", "127.0.0.0/8"} {
		if !strings.Contains(rules, "ip daddr "+closed+" jump refuse") {
			t.Errorf("no rule refuses %s:\n%s", closed, rules)
		}
	}
	if got := slot.sh("cat /proc/sys/net/ipv6/conf/tap0/disable_ipv6 /proc/sys/net/ipv6/conf/uplink/disable_ipv6"); got != "1\n1\n" {
		t.Errorf("disable_ipv6 is %q", got)
	}
}

func TestGuests_CannotBeReachedByGuestsOrFromOutside(t *testing.T) {
	outside := internet(t)
	n := newNetwork(t, Config{ID: "one"})
	target := newVM(t, n)
	target.echo(":80")
	addr := slotRange(n.host.server, target.slot.number).Addr().String() + ":80"
	newVM(t, n).refused(addr)
	newVM(t, newNetwork(t, Config{ID: "two"})).refused(addr)
	if outside.reaches(addr) || theHost(t).reaches(addr) {
		t.Error("the guest is reachable without Dial")
	}
}

func TestOutbound_PassesOnlyTheGuestsOwnSource(t *testing.T) {
	var socket net.PacketConn
	check.OK(t, internet(t).do(func() (err error) {
		socket, err = net.ListenPacket("udp4", ":9")
		return err
	}))
	defer socket.Close()
	g := newVM(t, newNetwork(t, Config{}))
	g.sh("ip addr add 198.51.100.9 dev lo")
	send := func(from machine, source string) {
		_ = from.do(func() error {
			conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: net.ParseIP(source)}, &net.UDPAddr{IP: net.ParseIP(webServer), Port: 9})
			if err == nil {
				_, err = conn.Write([]byte(source))
				conn.Close()
			}
			return err
		})
	}
	send(g.machine, "198.51.100.9")
	send(machine{g.slot.ns, t}, guest.Gateway) // as the VMM would
	send(g.machine, guest.Address)
	check.OK(t, socket.SetDeadline(time.Now().Add(patience)))
	first := make([]byte, 64)
	n, _, err := socket.ReadFrom(first)
	if check.OK(t, err); string(first[:n]) != guest.Address {
		t.Errorf("a packet from %s got out", first[:n])
	}
}

func TestAllow_OpensOnePortToOneGuestUntilRevoked(t *testing.T) {
	internet(t)
	private, host := lan(t), theHost(t)
	for _, m := range []machine{private, host} {
		m.echo(":5432")
		m.echo(":22")
	}
	n := newNetwork(t, Config{})
	g, stranger := newVM(t, n), newVM(t, n)
	for allowed, dialled := range map[string]string{
		database: database, hostPrivate: hostPrivate, hostPublic: hostPublic, "127.0.0.1": guest.Gateway,
	} {
		allow(t, g, allowed+":5432")
		conn, _ := g.reach(dialled + ":5432")
		check.OK(t, roundTrip(conn))
		g.refused(dialled + ":22")
		stranger.refused(dialled + ":5432")

		allow(t, g)
		testenv.Eventually(t, "the port is closed", func() bool { return !g.reaches(dialled + ":5432") })
		testenv.Eventually(t, "the relay has stopped", func() bool { return g.slot.accepted.Load() == 0 })
		wantCut(t, conn)
	}
}

func TestAllow_RefusesWhatIsNotOneIPv4Host(t *testing.T) {
	for _, target := range []string{"[fd00::1]:80", "0.0.0.0:80", "10.0.0.1:0", "224.0.0.1:80", "250.1.0.2:80", guest.Gateway + ":80"} {
		if CheckAllow([]netip.AddrPort{netip.MustParseAddrPort(target)}) == nil {
			t.Errorf("%s is accepted", target)
		}
	}
}

func TestExpireOutbound_EndsAccessUntilRenewed(t *testing.T) {
	internet(t).echo(":443")
	theHost(t).echo("127.0.0.1:5432")
	n := newNetwork(t, Config{})
	g := newVM(t, n)
	g.echo(":80")
	allow(t, g, "127.0.0.1:5432")
	for _, left := range []time.Duration{50 * time.Millisecond, time.Microsecond, 0} {
		check.OK(t, n.ExpireOutbound(time.Hour))
		routed, _ := g.reach(webServer + ":443")
		relayed, _ := g.reach(guest.Gateway + ":5432")

		check.OK(t, n.ExpireOutbound(left))
		testenv.Eventually(t, "access has expired", func() bool { return !g.reaches(webServer+":443") && n.expired() })
		g.refused(webServer + ":443")
		wantCut(t, routed)
		wantCut(t, relayed)
		check.Get(g.slot.Dial(within30s(t), 80))(t).Close()
	}
}
