package network

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// clause is a part of a rule. This file is the vocabulary in which the rules are written.
type clause []expr.Any

// chain adds rules to a batch, which takes effect at once and as a whole when flushed.
type chain struct {
	batch *nftables.Conn
	*nftables.Chain
}

func ipTable(name string) *nftables.Table {
	return &nftables.Table{Name: name, Family: nftables.TableFamilyIPv4}
}

func hook(batch *nftables.Conn, t *nftables.Table, name string, at *nftables.ChainHook, priority *nftables.ChainPriority) chain {
	kind := nftables.ChainTypeFilter
	if priority == nftables.ChainPriorityNATSource {
		kind = nftables.ChainTypeNAT
	}
	return chain{batch, batch.AddChain(&nftables.Chain{Table: t, Name: name, Type: kind, Hooknum: at, Priority: priority})}
}

func filter(batch *nftables.Conn, t *nftables.Table, name string, at *nftables.ChainHook) chain {
	return hook(batch, t, name, at, nftables.ChainPriorityFilter)
}

func sourceNAT(batch *nftables.Conn, t *nftables.Table) chain {
	return hook(batch, t, "source", nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
}

func (c chain) rule(clauses ...clause) {
	c.batch.AddRule(&nftables.Rule{Table: c.Table, Chain: c.Chain, Exprs: slices.Concat(clauses...)})
}

// refuser adds a chain that makes the sender fail at once, and returns the jump to it.
func refuser(batch *nftables.Conn, t *nftables.Table) clause {
	const adminProhibited = 13
	c := chain{batch, batch.AddChain(&nftables.Chain{Table: t, Name: "refuse"})}
	c.rule(protocol(unix.IPPROTO_TCP), clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	c.rule(clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: adminProhibited}})
	return jump(c.Name)
}

var (
	accept  = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop    = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	noTrack = clause{&expr.Notrack{}}

	established = ctBits(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
	invalid     = ctBits(expr.CtKeySTATE, expr.CtStateBitINVALID)
	fresh       = ctBits(expr.CtKeySTATE, expr.CtStateBitNEW)
	redirected  = ctBits(expr.CtKeySTATUS, 1<<5) // IPS_DST_NAT
)

func jump(to string) clause { return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: to}} }

func equals(data []byte) *expr.Cmp { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

// not inverts a clause that ends in a comparison.
func not(c clause) clause {
	last := *c[len(c)-1].(*expr.Cmp)
	last.Op ^= expr.CmpOpNeq
	return append(slices.Clone(c[:len(c)-1]), &last)
}

func meta(key expr.MetaKey) *expr.Meta { return &expr.Meta{Key: key, Register: 1} }

// from and to match the links whose names start with a prefix.
func from(prefix string) clause { return clause{meta(expr.MetaKeyIIFNAME), equals([]byte(prefix))} }
func to(prefix string) clause   { return clause{meta(expr.MetaKeyOIFNAME), equals([]byte(prefix))} }

func protocol(number byte) clause { return clause{meta(expr.MetaKeyL4PROTO), equals([]byte{number})} }

func mask(bits []byte) *expr.Bitwise {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: bits, Xor: make([]byte, 4)}
}

// The offsets of the addresses in an IPv4 header.
const (
	source      = 12
	destination = 16
)

func address(offset uint32) *expr.Payload {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4}
}

func is(offset uint32, addr netip.Addr) clause {
	return clause{address(offset), equals(addr.AsSlice())}
}

func within(offset uint32, p netip.Prefix) clause {
	return clause{address(offset), mask(net.CIDRMask(p.Bits(), 32)), equals(p.Addr().AsSlice())}
}

func port(number uint16) clause {
	return clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		equals(binary.BigEndian.AppendUint16(nil, number)),
	}
}

func native(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

// ctBits matches a flow that has any of the bits.
func ctBits(key expr.CtKey, bits uint32) clause {
	return not(clause{&expr.Ct{Key: key, Register: 1}, mask(native(bits)), equals(native(0))})
}

func member(key expr.MetaKey, set *nftables.Set) clause {
	return clause{meta(key), &expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID}}
}

func snat(addr netip.Addr) clause {
	return clause{
		&expr.Immediate{Register: 1, Data: addr.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
	}
}
