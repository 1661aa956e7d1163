package network

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"torpor/runtime/guest"
)

// Tap is the name of the guest's device in a slot.
const Tap = "tap0"

// uplink is the name of the veth that leads towards the host, in a slot and in the router.
const uplink = "uplink"

// vethMAC is on both ends of every veth, which therefore need neither ARP nor addresses.
var vethMAC = net.HardwareAddr{0x06, 0, transitOctet, 0, 0, 1}

// addVeth joins the calling thread's namespace to the uplink of the one below it.
func addVeth(name string, below namespace) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = name, vethMAC
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr = uplink, vethMAC
	veth.PeerNamespace = netlink.NsFd(below.file.Fd())
	return netlink.LinkAdd(veth)
}

// routeThrough brings a veth up, and sends a range to its other end.
func routeThrough(name string, to netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	if err := raise(link, nextHop, vethMAC); err != nil {
		return err
	}
	err = netlink.RouteAdd(&netlink.Route{
		LinkIndex: link.Attrs().Index, Dst: ipNet(to), Gw: nextHop.AsSlice(), Flags: int(netlink.FLAG_ONLINK),
	})
	if err != nil {
		return fmt.Errorf("route %s through %s: %w", to, name, err)
	}
	return nil
}

// raise brings a link up with its one neighbour known for good.
func raise(link netlink.Link, neighbour netip.Addr, mac net.HardwareAddr) error {
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	return netlink.NeighSet(&netlink.Neigh{
		LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: neighbour.AsSlice(), HardwareAddr: mac,
	})
}

// addTap makes a tap that uid can open. The VMM turns on the checksum and segmentation
// offloads that its guest accepts; they need the virtio header.
func addTap(uid int) error {
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: Tap},
		Mode:      netlink.TUNTAP_MODE_TAP,
		Flags:     netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		Owner:     uint32(uid),
		Group:     uint32(uid),
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return fmt.Errorf("make a tap device (is the tun module loaded?): %w", err)
	}
	gatewayMAC, _ := net.ParseMAC(guest.GatewayMAC)
	if err := netlink.LinkSetHardwareAddr(tap, gatewayMAC); err != nil {
		return err
	}
	if err := netlink.AddrAdd(tap, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(gatewayAddr, guest.PrefixLen))}); err != nil {
		return err
	}
	guestMAC, _ := net.ParseMAC(guest.MAC)
	if err := raise(tap, guestAddr, guestMAC); err != nil {
		return err
	}
	return markDormant(tap.Index)
}

// markDormant clears IFF_RUNNING now. The kernel would, but up to a second later, and Dial
// relies on that flag.
func markDormant(index int) error {
	link := nl.NewIfInfomsg(unix.AF_UNSPEC)
	link.Index = int32(index)
	req := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	req.AddData(link)
	req.AddData(nl.NewRtAttr(unix.IFLA_OPERSTATE, nl.Uint8Attr(uint8(netlink.OperDormant))))
	_, err := req.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), 32)}
}
