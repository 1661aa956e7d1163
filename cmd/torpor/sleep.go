package main

import (
	"context"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway/api/client"
)

func sleepCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sleep APP",
		Short:   "Put an app to sleep now",
		Example: "torpor sleep shop\ntorpor sleep shop --to archived",
	}
	to := cmd.Flags().String("to", string(app.Hibernated), "the `STATE`: paused, hibernated or archived")
	completeFlag(cmd, "to", "paused", "hibernated", "archived")
	return calling(cmd, showState, func(ctx context.Context, c *client.Client, args []string) (client.App, error) {
		return c.Sleep(ctx, args[0], app.State(*to))
	})
}
