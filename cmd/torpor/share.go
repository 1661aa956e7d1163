package main

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway/api/client"
)

func shareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "share APP",
		Short:   "Print a link that admits its holder to a private app, for a time",
		Example: "torpor share shop --ttl 2h",
	}
	ttl := app.Duration(24 * time.Hour)
	cmd.Flags().Var(parsed[app.Duration]{&ttl, app.ParseDuration}, "ttl", "the `TIME` for which the link works")
	show := func(w io.Writer, link client.Link) { row(w, link.URL) }
	return calling(cmd, show, func(ctx context.Context, c *client.Client, args []string) (client.Link, error) {
		return c.Share(ctx, args[0], ttl)
	})
}
