package main

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway/api/client"
)

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the apps",
		Example: "torpor list\ntorpor list --state running\ntorpor list --removed",
	}
	var filter client.Filter
	cmd.Flags().BoolVar(&filter.Removed, "removed", false, "list the removed apps that undelete can bring back")
	cmd.Flags().StringVar((*string)(&filter.State), "state", "", "only apps in this `STATE`")
	cmd.Flags().StringVar(&filter.PreviewOf, "previews-of", "", "only the previews of this `APP`")
	completeFlag(cmd, "state", "running", "paused", "hibernated", "archived", "failed")

	show := func(w io.Writer, apps []client.App) {
		switch {
		case len(apps) == 0:
			row(os.Stderr, choose(filter == client.Filter{}, "No apps yet: `torpor deploy DIR` makes one.", "No app matches."))
		case filter.Removed:
			row(w, "NAME", "REMOVED", "KEPT UNTIL")
			for _, a := range apps {
				row(w, a.Name, when(a.Removed), a.Removed.Add(app.Retention).Local().Format("2006-01-02 15:04"))
			}
		default:
			row(w, "NAME", "STATE", "DISK", "NODE", "URL")
			for _, a := range apps {
				row(w, a.Name, string(a.State), size(a.DiskBytes), a.Node, a.URL)
			}
		}
	}
	return calling(cmd, show, func(ctx context.Context, c *client.Client, _ []string) ([]client.App, error) {
		page, err := c.List(ctx, filter)
		return page.Apps, err
	})
}
