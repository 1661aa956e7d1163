package main

import (
	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func wakeCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "wake APP",
		Short:   "Wake an app without a request",
		Example: "torpor wake shop",
	}, showState, onApp((*client.Client).Wake))
}
