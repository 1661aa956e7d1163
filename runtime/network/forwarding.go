package network

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Replies reach guests only if the interface on which they arrive forwards. Where the host
// is no router, forwarding is turned on for each interface, and a rule in the table that
// all servers share keeps those from forwarding to anything but guests. That table outlives
// a killed server, as the settings do. The machine-wide switch is left alone, so it shows
// when Docker or the operator wants routing, and the rule is then lifted.

func openedSet() *nftables.Set {
	return &nftables.Set{Table: ipTable(tableName), Name: "opened", KeyType: nftables.TypeIFName, KeyByteOrder: binaryutil.NativeEndian}
}

// forward brings the shared table and the interfaces up to date.
func (h *host) forward() error {
	recorded, exists := recordedInterfaces()
	var opened, closed []string
	if !forwards("all") {
		links, err := listLinks()
		if err != nil {
			return err
		}
		for _, link := range links {
			name := link.Attrs().Name
			if isServerLink(link) || link.Attrs().RawFlags&unix.IFF_LOOPBACK != 0 {
				continue
			}
			if !forwards(name) {
				closed = append(closed, name)
			} else if !slices.Contains(recorded, name) && !slices.Contains(h.opened, name) {
				continue // the operator's choice
			}
			opened = append(opened, name)
		}
		slices.Sort(opened)
	}
	h.opened = opened
	if !exists || !slices.Equal(opened, recorded) {
		if err := writeSharedTable(opened); err != nil {
			return err
		}
	}
	var errs []error
	for _, name := range closed {
		errs = append(errs, setForwarding(name, "1"))
	}
	return errors.Join(errs...)
}

func (h *host) stopForwarding() error {
	if !forwards("all") {
		recorded, _ := recordedInterfaces()
		for _, name := range slices.Concat(recorded, h.opened) {
			if err := setForwarding(name, "0"); err != nil {
				return err
			}
		}
	}
	return withoutSharedTable().Flush()
}

// withoutSharedTable starts a batch that removes the table, whether or not it exists.
func withoutSharedTable() *nftables.Conn {
	batch := &nftables.Conn{}
	batch.DelTable(batch.AddTable(ipTable(tableName)))
	return batch
}

func writeSharedTable(opened []string) error {
	batch := withoutSharedTable()
	set := openedSet()
	table := batch.AddTable(set.Table)
	var elements []nftables.SetElement
	for _, name := range opened {
		key := make([]byte, unix.IFNAMSIZ)
		copy(key, name)
		elements = append(elements, nftables.SetElement{Key: key})
	}
	if err := batch.AddSet(set, elements); err != nil {
		return err
	}
	protectHost(batch, table).rule(member(expr.MetaKeyIIFNAME, set), not(to(linkPrefix)), drop)
	sourceNAT(batch, table).rule(from(linkPrefix), clause{&expr.Masq{}})
	return batch.Flush()
}

func recordedInterfaces() (names []string, exists bool) {
	elements, err := new(nftables.Conn).GetSetElements(openedSet())
	for _, element := range elements {
		names = append(names, unix.ByteSliceToString(element.Key))
	}
	slices.Sort(names)
	return names, err == nil
}

func forwards(link string) bool {
	value, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + link + "/forwarding")
	return string(value) == "1\n"
}

func setForwarding(link, value string) error {
	err := sysctl("ipv4/conf/"+link+"/forwarding", value)
	if errors.Is(err, fs.ErrNotExist) { // the interface has gone
		return nil
	}
	return err
}
