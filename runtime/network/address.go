package network

import (
	"net/netip"

	"torpor/runtime/guest"
)

var (
	guestAddr   = netip.MustParseAddr(guest.Address)
	gatewayAddr = netip.MustParseAddr(guest.Gateway)
)

// Between a slot and the host, packets have a source in 250.0.0.0/8. That range is reserved,
// so it collides with no network of the operator's, and it never leaves the machine.
// A server has a /16, and a slot two addresses in it: the odd one marks a flow that the
// operator has allowed, which is all that the host needs to know about Allow.
const (
	transitOctet = 250
	maxServers   = 256
	maxSlots     = 1<<15 - 2
)

// nextHop stands for the other end of any veth. No interface has this address.
var nextHop = netip.AddrFrom4([4]byte{transitOctet, 0, 0, 1})

var everywhere = netip.PrefixFrom(netip.IPv4Unspecified(), 0)

func serverRange(server int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{transitOctet, byte(server), 0, 0}), 16)
}

func slotRange(server, slot int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{transitOctet, byte(server), byte(slot >> 7), byte(slot << 1)}), 31)
}

// unroutable is what no guest reaches, even with Allow.
var unroutable = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("224.0.0.0/3"), // multicast, reserved and broadcast
	netip.PrefixFrom(gatewayAddr, guest.PrefixLen).Masked(),
}

// private is what a guest reaches only with Allow.
var private = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"), // carrier-grade NAT, and many VPNs
	netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("168.63.129.16/32"), // Azure's platform services
	netip.MustParsePrefix("169.254.0.0/16"),   // link-local, with the clouds' metadata services
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("198.18.0.0/15"),
}
