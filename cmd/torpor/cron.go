package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func cronCommand() *cobra.Command {
	turn := func(word string, on bool) *cobra.Command {
		return calling(&cobra.Command{
			Use:     word + " APP",
			Short:   "Turn an app's cron entries " + word,
			Example: "torpor cron " + word + " shop",
		}, showCron, func(ctx context.Context, c *client.Client, args []string) (client.Settings, error) {
			return c.SetCron(ctx, args[0], on)
		})
	}
	return parent("cron", "List an app's cron entries, and turn them on or off",
		calling(&cobra.Command{
			Use:     "list APP",
			Short:   "List the cron entries of an app's torpor.toml",
			Example: "torpor cron list shop",
		}, showCron, onApp((*client.Client).Settings)),
		turn("on", true), turn("off", false))
}

func showCron(w io.Writer, s client.Settings) {
	row(w, "Cron is "+choose(s.CronOn, "on", "off")+choose(len(s.Cron) == 0, ", and the app has no entries", ""))
	for _, entry := range s.Cron {
		row(w, entry.Schedule, entry.Command)
	}
}
