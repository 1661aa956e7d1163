package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Make another app from a template's current seed, with no boot",
		Example: "torpor create shop-eu --from shop",
	}
	from := cmd.Flags().String("from", "", "the `TEMPLATE`, as torpor seeds list shows it")
	return calling(cmd, showURL, func(ctx context.Context, c *client.Client, args []string) (client.App, error) {
		if *from == "" {
			return client.App{}, errors.New("--from is missing: name one of the templates in `torpor seeds list`")
		}
		return c.Create(ctx, args[0], *from)
	})
}
