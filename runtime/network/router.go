package network

import (
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// router is the namespace through which all of a server's outbound packets pass.
type router struct {
	ns namespace
	// lease has one element while packets may pass. The kernel removes it when it times out.
	lease *nftables.Set
}

var leaseKey = []byte{unix.NFPROTO_IPV4}

func newRouter() (*router, error) {
	ns, err := newNamespace()
	if err != nil {
		return nil, err
	}
	table := ipTable(tableName)
	r := &router{ns, &nftables.Set{Table: table, Name: "lease", KeyType: nftables.TypeNFProto, HasTimeout: true}}
	err = ns.do(func() error {
		batch := &nftables.Conn{}
		batch.AddTable(table)
		if err := batch.AddSet(r.lease, []nftables.SetElement{{Key: leaseKey}}); err != nil {
			return err
		}
		refuse := refuser(batch, table)
		forward := filter(batch, table, "forward", nftables.ChainHookForward)
		leased := member(expr.MetaKeyNFPROTO, r.lease)
		forward.rule(from(uplink), not(to(uplink)), leased, accept)
		forward.rule(from(uplink), drop)
		forward.rule(to(uplink), leased, accept)
		forward.rule(refuse)
		return batch.Flush()
	})
	if err != nil {
		ns.close()
		return nil, err
	}
	return r, nil
}

func (r *router) attach(name string, slot namespace, addresses netip.Prefix) error {
	return r.ns.do(func() error {
		if err := addVeth(name, slot); err != nil {
			return err
		}
		return routeThrough(name, addresses)
	})
}

func (r *router) expire(after time.Duration) error {
	return r.ns.do(func() error {
		batch := &nftables.Conn{}
		batch.FlushSet(r.lease)
		// The kernel counts in ticks of up to 10 ms, and takes zero ticks to mean for ever.
		if after >= 10*time.Millisecond {
			if err := batch.SetAddElements(r.lease, []nftables.SetElement{{Key: leaseKey, Timeout: after}}); err != nil {
				return err
			}
		}
		return batch.Flush()
	})
}
