package main

import (
	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func forkCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "fork APP NEW",
		Short:   "Copy a live or sleeping app, with its memory and disks",
		Long:    "Copy a live or sleeping app, with its memory and disks. The copy starts with cron off, and\nwithout the app's domains, ports and allowed addresses.",
		Example: "torpor fork shop shop-debug",
	}, showURL, onAppWith((*client.Client).Fork))
}
