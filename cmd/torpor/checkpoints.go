package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway/api/client"
)

func checkpointsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "checkpoints APP",
		Short:   "List an app's checkpoints, or remove one",
		Long:    "List an app's checkpoints, or remove one. Those taken by torpor checkpoint stay until removed.",
		Example: "torpor checkpoints shop\ntorpor checkpoints shop --rm ID",
	}
	remove := cmd.Flags().String("rm", "", "remove the checkpoint with this `ID`")
	return calling(cmd, showCheckpoints, func(ctx context.Context, c *client.Client, args []string) ([]app.Checkpoint, error) {
		if *remove != "" {
			return c.DeleteCheckpoint(ctx, args[0], *remove)
		}
		return c.Checkpoints(ctx, args[0])
	})
}

func showCheckpoints(w io.Writer, checkpoints []app.Checkpoint) {
	row(w, "ID", "CREATED", "NEW DISK", "MEMORY", "HERE", "DURABLE", "REASON")
	for _, c := range checkpoints {
		row(w, c.ID, when(c.Created), size(c.DiskBytes),
			choose(c.Memory, "yes", "no"), choose(c.Local, "yes", "no"), choose(c.Durable, "yes", "no"), c.Reason)
	}
}
