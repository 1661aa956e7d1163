package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway/api/client"
)

func checkpointCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "checkpoint APP",
		Short:   "Save an app's memory and disks as they are now",
		Example: "torpor checkpoint shop",
	}, showCheckpoint, onApp((*client.Client).Checkpoint))
}

func showCheckpoint(w io.Writer, c app.Checkpoint) {
	field(w, "Checkpoint", c.ID)
	field(w, "App stood still", fmt.Sprintf("%.1f ms", c.ResumeGapMS))
	field(w, "New disk data", size(c.DiskBytes))
}
