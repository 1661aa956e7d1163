package network

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	tableName    = "torpor"
	allowedChain = "allowed"
	// maxFlows keeps one guest from filling the connection table that the machine shares.
	maxFlows = 8192
)

// A flow is marked when a rule of Allow lets it through.
var (
	markAllowed = clause{
		&expr.Immediate{Register: 1, Data: native(1)},
		&expr.Ct{Key: expr.CtKeyMARK, Register: 1, SourceRegister: true},
	}
	wasAllowed = ctBits(expr.CtKeyMARK, 1)
)

// addSlotRules guards the calling thread's namespace.
func addSlotRules(addresses netip.Prefix) error {
	batch := &nftables.Conn{}
	table := batch.AddTable(ipTable(tableName))
	batch.AddChain(&nftables.Chain{Table: table, Name: allowedChain})
	refuse := refuser(batch, table)

	arriving := hook(batch, table, "arriving", nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	arriving.rule(from(Tap), not(is(source, guestAddr)), drop)
	arriving.rule(from(Tap), is(destination, gatewayAddr), noTrack)

	filter(batch, table, "input", nftables.ChainHookInput).rule(not(from(Tap)), drop)

	// The VMM lives in this namespace too, and gets no way out of its own.
	leaving := hook(batch, table, "leaving", nftables.ChainHookOutput, nftables.ChainPriorityRaw)
	leaving.rule(not(to(Tap)), drop)
	leaving.rule(is(source, gatewayAddr), noTrack)

	forward := filter(batch, table, "forward", nftables.ChainHookForward)
	forward.rule(to(Tap), established, accept)
	forward.rule(not(from(Tap)), drop)
	forward.rule(invalid, refuse)
	forward.rule(fresh, clause{&expr.Connlimit{Count: maxFlows, Flags: expr.NFT_CONNLIMIT_F_INV}}, refuse)
	forward.rule(jump(allowedChain))
	forward.rule(wasAllowed, refuse) // and is no longer
	for _, closed := range slices.Concat(private, unroutable) {
		forward.rule(within(destination, closed), refuse)
	}

	nat := sourceNAT(batch, table)
	nat.rule(to(uplink), wasAllowed, snat(addresses.Addr().Next()))
	nat.rule(to(uplink), snat(addresses.Addr()))
	if err := batch.Flush(); err != nil {
		return err
	}
	// A connection from before a sleep is then invalid, and so is reset by its first packet.
	return sysctl("netfilter/nf_conntrack_tcp_loose", "0")
}

// setAllowedRules replaces the exceptions in the calling thread's namespace.
func setAllowedRules(targets []netip.AddrPort) error {
	allowed := chain{&nftables.Conn{}, &nftables.Chain{Table: ipTable(tableName), Name: allowedChain}}
	allowed.batch.FlushChain(allowed.Chain)
	for _, target := range targets {
		for _, number := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
			allowed.rule(is(destination, target.Addr()), protocol(number), port(target.Port()), markAllowed, accept)
		}
	}
	return allowed.batch.Flush()
}
