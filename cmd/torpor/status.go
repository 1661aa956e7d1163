package main

import (
	"io"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func statusCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "status APP",
		Short:   "Show an app's state, and what keeps it awake",
		Example: "torpor status shop\ntorpor status shop --json",
	}, showStatus, onApp((*client.Client).Status))
}

func showStatus(w io.Writer, a client.App) {
	field(w, "Name", a.Name)
	field(w, "URL", a.URL+choose(a.Private, " (private)", ""))
	field(w, "State", string(a.State))
	field(w, "Awake because", a.AwakeReason)
	field(w, "Woken by", a.WokenBy)
	field(w, "Last request", when(a.LastRequest))
	field(w, "Generation", short(a.Generation))
	field(w, "Node", a.Node)
	field(w, "Memory", size(a.MemoryBytes))
	field(w, "Own disk", size(a.DiskBytes))
	field(w, "Last durable", when(a.Durable))
	field(w, "Preview of", a.PreviewOf)
	field(w, "Expires", when(a.Expires))
	field(w, "Error", a.Error)
}
