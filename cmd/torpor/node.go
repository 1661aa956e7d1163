package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func nodeCommand() *cobra.Command {
	showState := func(w io.Writer, n client.Node) { fmt.Fprintf(w, "%s is %s\n", n.Name, n.State) }
	return parent("node", "List the nodes of a cluster, and move apps off one",
		calling(&cobra.Command{
			Use:     "list",
			Short:   "List the nodes",
			Example: "torpor node list",
		}, showNodes, onServer((*client.Client).Nodes)),
		calling(&cobra.Command{
			Use:     "drain NAME",
			Short:   "Move a node's apps to the others, with their memory, and keep new ones off it",
			Example: "torpor node drain rack2",
		}, showState, func(ctx context.Context, c *client.Client, args []string) (client.Node, error) {
			return c.Drain(ctx, args[0], os.Stderr)
		}),
		calling(&cobra.Command{
			Use:     "undrain NAME",
			Short:   "Let a drained node take apps again",
			Example: "torpor node undrain rack2",
		}, showState, onApp((*client.Client).Undrain)),
	)
}

func showNodes(w io.Writer, nodes []client.Node) {
	row(w, "NAME", "STATE", "APPS", "FREE MEMORY", "ADDRESS")
	for _, n := range nodes {
		row(w, n.Name, n.State, strconv.Itoa(n.Apps), choose(n.State == client.NodeDown, "-", size(n.MemoryFreeBytes)), n.Address)
	}
}
