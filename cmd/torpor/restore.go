package main

import (
	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func restoreCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "restore APP ID",
		Short:   "Rewind an app's memory, root disk and volumes to a checkpoint",
		Long:    "Rewind an app's memory, root disk and volumes to a checkpoint. What that replaces is\ncheckpointed first.\n\nIn a cluster, this also brings back an app whose node is down. There, the ID `latest` is the\nnewest state that the store holds.",
		Example: "torpor checkpoints shop\ntorpor restore shop ID",
	}, showState, onAppWith((*client.Client).Restore))
}
