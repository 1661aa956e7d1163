package main

import (
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func releasesCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "releases APP",
		Short:   "List the releases that an app can be rolled back to",
		Example: "torpor releases shop",
	}, showReleases, onApp((*client.Client).Releases))
}

func showReleases(w io.Writer, releases []client.Release) {
	row(w, "RELEASE", "GENERATION", "CREATED", "REASON")
	for _, r := range releases {
		row(w, strconv.Itoa(r.Number)+choose(r.Live, " (live)", ""), short(r.Generation), when(r.Created), r.Reason)
	}
}
