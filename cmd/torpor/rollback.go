package main

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func rollbackCommand() *cobra.Command {
	show := func(w io.Writer, a client.App) { row(w, a.Name+" runs generation "+short(a.Generation)) }
	return calling(&cobra.Command{
		Use:     "rollback APP [GENERATION]",
		Short:   "Go back to the release before, or to a generation; volumes stay as they are",
		Example: "torpor rollback shop\ntorpor rollback shop 3fa9c1",
	}, show, func(ctx context.Context, c *client.Client, args []string) (client.App, error) {
		return c.Rollback(ctx, args[0], optional(args, 1), tame(os.Stderr))
	})
}
