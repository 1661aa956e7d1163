package network

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// linkPrefix starts the name of every server's interface on the host.
const linkPrefix = "torpor"

// repairInterval is how soon guests have their way out again after a firewall is reloaded
// or an interface appears. Their isolation never lapses: see lockedTable.
const repairInterval = 2 * time.Second

// host is one server's presence in the machine's own namespace.
type host struct {
	server int // claimed by making the link of that number
	link   string
	locked *nftables.Conn
	// opened is the interfaces on which a server turned forwarding on. The shared table has
	// them too, for a successor; this copy outlives a flush of the ruleset.
	opened []string

	stop     context.CancelFunc
	repairer sync.WaitGroup
}

func connectHost(id string, r *router, log *slog.Logger) (*host, error) {
	h := &host{stop: func() {}}
	if err := h.claim(id, r); err != nil {
		return nil, err
	}
	if err := h.open(r); err != nil {
		return nil, errors.Join(err, h.close())
	}
	ctx, stop := context.WithCancel(context.Background())
	h.stop = stop
	h.repairer.Go(func() { h.keepRepaired(ctx, log) })
	return h, nil
}

// claim starts its search at a number that depends on id, so that a server's guests
// usually keep their source addresses over a restart.
func (h *host) claim(id string, r *router) error {
	alias := fmt.Sprintf("Torpor server %.200s", id)
	links, err := listLinks()
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Attrs().Alias == alias {
			if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
				return err
			}
		}
	}
	first := int(crc32.ChecksumIEEE([]byte(id)) % maxServers)
	for i := range maxServers {
		h.server = (first + i) % maxServers
		h.link = linkPrefix + strconv.Itoa(h.server)
		if err := addVeth(h.link, r.ns); errors.Is(err, unix.EEXIST) {
			continue
		} else if err != nil {
			return err
		}
		return netlink.LinkSetAlias(linkNamed(h.link), alias)
	}
	return fmt.Errorf("%d servers run on this machine already", maxServers)
}

func (h *host) open(r *router) (err error) {
	if h.locked, err = lockedTable(h.link); err != nil {
		return err
	}
	if err := errors.Join(disableIPv6(h.link), setForwarding(h.link, "1")); err != nil {
		return err
	}
	if err := routeThrough(h.link, serverRange(h.server)); err != nil {
		return err
	}
	if err := r.ns.do(func() error { return routeThrough(uplink, everywhere) }); err != nil {
		return err
	}
	return h.repair()
}

func (h *host) repair() error {
	return errors.Join(h.forward(), passFirewalls(true))
}

func (h *host) keepRepaired(ctx context.Context, log *slog.Logger) {
	ticks := time.Tick(repairInterval)
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		err := h.repair()
		if err != nil && !failing {
			log.Warn("guests may have no outbound access: the host's rules could not be checked", "error", err)
		}
		failing = err != nil
	}
}

func (h *host) close() error {
	h.stop()
	h.repairer.Wait()
	// The locked table goes first, so that whoever claims this number next can make its own.
	// The link is down by then.
	errs := []error{netlink.LinkSetDown(linkNamed(h.link))}
	if h.locked != nil {
		errs = append(errs, h.locked.CloseLasting())
	}
	errs = append(errs, netlink.LinkDel(linkNamed(h.link)))
	links, err := listLinks()
	if err == nil && !slices.ContainsFunc(links, isServerLink) {
		errs = append(errs, h.stopForwarding(), passFirewalls(false))
	}
	return errors.Join(append(errs, err)...)
}

func isServerLink(link netlink.Link) bool { return strings.HasPrefix(link.Attrs().Name, linkPrefix) }

func linkNamed(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}

func listLinks() ([]netlink.Link, error) {
	for {
		links, err := netlink.LinkList()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			return links, err
		}
	}
}
