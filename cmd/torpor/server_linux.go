package main

import (
	"github.com/spf13/cobra"

	"torpor/runtime"
)

func serverCommands() []*cobra.Command {
	return []*cobra.Command{serveCommand(), setupCommand(), doctorCommand(), backupCommand()}
}

func runHelper() { runtime.RunHelper() }
