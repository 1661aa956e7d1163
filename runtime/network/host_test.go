package network

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"torpor/internal/check"
	"torpor/internal/testenv"
)

func TestHost_ForwardsForGuestsOnly(t *testing.T) {
	outside, private, host := internet(t), lan(t), theHost(t)
	outside.echo(":443")
	private.echo(":5432")
	newVM(t, newNetwork(t, Config{})).reach(webServer + ":443")
	if outside.reaches(database+":5432") || private.reaches(webServer+":443") {
		t.Error("the host has become a router")
	}
	if set := host.sh("nft list set ip torpor opened"); !strings.Contains(set, `"wan"`) {
		t.Errorf("the operator cannot see which interfaces were changed:\n%s", set)
	}

	host.sh("echo 1 >/proc/sys/net/ipv4/ip_forward") // as Docker does when it starts
	defer host.sh("echo 0 >/proc/sys/net/ipv4/ip_forward")
	testenv.Eventually(t, "the operator's routing works", func() bool { return private.reaches(webServer + ":443") })
}

func TestHost_LivesBesideAFirewallThatDropsForwardedPackets(t *testing.T) {
	outside, host := internet(t), theHost(t)
	outside.echo(":443")
	outside.echo(":25")
	host.echo(":22")
	const firewall = `nft 'flush ruleset; add table ip filter
		add chain ip filter FORWARD { type filter hook forward priority filter; policy drop; }
		add rule ip filter FORWARD tcp dport 25 reject with tcp reset'`
	host.sh(firewall)
	defer host.sh("nft delete table ip filter")
	before := hostState(t)
	n := newNetwork(t, Config{})
	g := newVM(t, n)
	g.reach(webServer + ":443")
	g.refused(webServer + ":25")

	host.sh(firewall) // a reload
	g.refused(hostPublic + ":22")
	testenv.Eventually(t, "the rules are back", func() bool { return g.reaches(webServer + ":443") })
	check.OK(t, passFirewalls(true))
	if rules := host.sh("nft list table ip filter"); strings.Count(rules, linkPrefix) != 2 {
		t.Errorf("want two rules added, once:\n%s", rules)
	}
	check.OK(t, n.Close())
	if after := hostState(t); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestHost_IsSharedBySeveralServers(t *testing.T) {
	internet(t).echo(":443")
	before := hostState(t)
	// These two start their search for a number at the same place.
	first, second := newNetwork(t, Config{ID: "plumless"}), newNetwork(t, Config{ID: "buckeroo"})
	g := newVM(t, second)
	newVM(t, first).reach(webServer + ":443")
	conn, _ := g.reach(webServer + ":443")
	check.OK(t, first.Close())
	check.OK(t, roundTrip(conn))
	g.reach(webServer + ":443")
	check.OK(t, second.Close())
	if after := hostState(t); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestHost_IsCleanAfterAKilledServersSuccessor(t *testing.T) {
	outside := internet(t)
	outside.echo(":443")
	lan(t).echo(":5432")
	before := hostState(t)
	server := exec.Command("/proc/self/exe")
	server.Env = append(os.Environ(), doomedServer+"=one")
	server.Stderr = os.Stderr
	defer check.Get(server.StdinPipe())(t).Close()
	ready := bufio.NewScanner(check.Get(server.StdoutPipe())(t))
	check.OK(t, server.Start())
	if !ready.Scan() {
		t.Fatal("the server did not start")
	}
	check.OK(t, server.Process.Kill())
	_ = server.Wait()
	if outside.reaches(database + ":5432") {
		t.Error("the killed server left a router behind")
	}

	n := newNetwork(t, Config{ID: "one"})
	newVM(t, n).reach(webServer + ":443")
	check.OK(t, n.Close())
	if after := hostState(t); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}
