package network

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// protectHost adds the rules that only the host can apply, because only it knows its own
// addresses and published ports. It returns the forward chain.
func protectHost(batch *nftables.Conn, table *nftables.Table) chain {
	refuse := refuser(batch, table)
	guests := from(linkPrefix)
	notAllowed := clause{address(source), mask([]byte{0, 0, 0, 1}), equals(native(0))}
	noWayOut := clause{&expr.Fib{Register: 1, FlagDADDR: true, ResultOIF: true}, equals(native(0))}

	// Where there is no route, the kernel's own refusals are limited to one a second.
	hook(batch, table, "arriving", nftables.ChainHookPrerouting, nftables.ChainPriorityMangle).
		rule(guests, notAllowed, noWayOut, refuse)
	filter(batch, table, "input", nftables.ChainHookInput).rule(guests, notAllowed, refuse)

	forward := filter(batch, table, "forward", nftables.ChainHookForward)
	forward.rule(guests, to(linkPrefix), refuse)
	forward.rule(guests, notAllowed, redirected, refuse) // a container's published port
	forward.rule(to(linkPrefix), not(established), drop)
	return forward
}

// lockedTable protects the host with a table that belongs to the returned connection: not
// even "nft flush ruleset", which reloading a firewall runs, removes it. It ends with the
// server, while the shared table's copy of its rules covers the guests' last moments.
func lockedTable(name string) (*nftables.Conn, error) {
	create := func(socket *netlink.Conn) error {
		err := createOwnedTable(socket, name)
		if err != nil {
			socket.Close()
		}
		return err
	}
	batch, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(create))
	if err != nil {
		return nil, fmt.Errorf("make table %s: %w", name, err)
	}
	protectHost(batch, ipTable(name))
	if err := batch.Flush(); err != nil {
		return nil, errors.Join(err, batch.CloseLasting())
	}
	return batch, nil
}

// createOwnedTable is written out because the nftables package sends no table flags.
func createOwnedTable(socket *netlink.Conn, name string) error {
	const flagOwner = 2 // NFT_TABLE_F_OWNER
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(name + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, flagOwner)},
	})
	if err != nil {
		return err
	}
	subsystem := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	_, err = socket.SendMessages([]netlink.Message{
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: netlink.Request}, Data: subsystem},
		{
			Header: netlink.Header{
				Type:  unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE,
				Flags: netlink.Request | netlink.Acknowledge | netlink.Create,
			},
			Data: append([]byte{unix.NFPROTO_IPV4, unix.NFNETLINK_V0, 0, 0}, attributes...),
		},
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: netlink.Request}, Data: subsystem},
	})
	if err != nil {
		return err
	}
	_, err = socket.Receive()
	return err
}
