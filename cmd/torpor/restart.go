package main

import (
	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func restartCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "restart APP",
		Short:   "Boot an app afresh, keeping its disks",
		Example: "torpor restart shop",
	}, showState, onApp((*client.Client).Restart))
}
