package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway/api/client"
)

func portCommand() *cobra.Command {
	return parent("port", "Add, remove and list raw TCP ports that wake an app",
		calling(&cobra.Command{
			Use:   "add APP LISTEN [GUEST_PORT]",
			Short: "Pass a TCP port of the server on to the app",
			Long: `Pass a TCP port of the server on to a port of the app's VM, by default the same number.
LISTEN is ADDRESS:PORT, or PORT alone for 127.0.0.1. torpor access does not apply to it.`,
			Example: "torpor port add shop 5432\ntorpor port add shop 0.0.0.0:15432 5432",
		}, showPorts, addPort),
		calling(&cobra.Command{
			Use:     "remove APP LISTEN",
			Aliases: []string{"rm"},
			Short:   "Stop listening on a port",
			Example: "torpor port remove shop 5432",
		}, showPorts, func(ctx context.Context, c *client.Client, args []string) (client.Settings, error) {
			listen, err := parseListen(args[1])
			if err != nil {
				return client.Settings{}, err
			}
			return c.RemovePort(ctx, args[0], listen.Port())
		}),
		calling(&cobra.Command{
			Use:     "list APP",
			Short:   "List an app's TCP ports",
			Example: "torpor port list shop",
		}, showPorts, onApp((*client.Client).Settings)),
	)
}

func parseListen(text string) (netip.AddrPort, error) {
	listen, err := netip.ParseAddrPort(choose(strings.Contains(text, ":"), text, "127.0.0.1:"+text))
	if err != nil {
		return listen, fmt.Errorf("%q is not a port: write it like 5432 or 0.0.0.0:5432", text)
	}
	return listen, nil
}

func addPort(ctx context.Context, c *client.Client, args []string) (client.Settings, error) {
	listen, err := parseListen(args[1])
	if err != nil {
		return client.Settings{}, err
	}
	guest, err := strconv.Atoi(cmp.Or(optional(args, 2), strconv.Itoa(int(listen.Port()))))
	if err != nil {
		return client.Settings{}, fmt.Errorf("%q is not a port of the guest: write a number", args[2])
	}
	return c.AddPort(ctx, args[0], app.TCPPort{Listen: listen, Guest: guest})
}

func showPorts(w io.Writer, s client.Settings) {
	row(w, "LISTEN", "GUEST PORT")
	for _, port := range s.Ports {
		row(w, port.Listen.String(), strconv.Itoa(port.Guest))
	}
}
