package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func rmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rm APP",
		Short:   "Remove an app; undelete can bring it back for 7 days",
		Example: "torpor rm shop\ntorpor rm shop --preview pr-42",
	}
	cmd.Flags().String("preview", "", "remove only the app's preview of this `REF`")
	show := func(w io.Writer, a client.App) {
		fmt.Fprintf(w, "Removed %s. For 7 days, `torpor undelete %[1]s` brings it back.\n", a.Name)
	}
	return calling(cmd, show, func(ctx context.Context, c *client.Client, args []string) (client.App, error) {
		ref, err := previewRef(cmd)
		if err != nil {
			return client.App{}, err
		} else if ref != "" {
			return c.RemovePreview(ctx, args[0], ref)
		}
		return c.Remove(ctx, args[0])
	})
}
