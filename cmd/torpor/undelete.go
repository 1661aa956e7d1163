package main

import (
	"context"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func undeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "undelete APP",
		Short:   "Bring back the app that was last removed under a name",
		Example: "torpor undelete shop\ntorpor undelete shop --as shop-old",
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeApps(cmd, client.Filter{Name: typed, Removed: true})
		},
	}
	as := cmd.Flags().String("as", "", "give it this `NAME`, if another app has taken its own")
	return calling(cmd, showURL, func(ctx context.Context, c *client.Client, args []string) (client.App, error) {
		return c.Undelete(ctx, args[0], *as)
	})
}
