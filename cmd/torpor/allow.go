package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func allowCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:   "allow APP [ADDRESS:PORT]",
		Short: "Let an app reach one private address and port, or list those allowed",
		Long: `Let an app reach one private IPv4 address and port, or list those allowed. Forks and previews
do not inherit it. 127.0.0.1:PORT is the server's loopback, which the app finds at 10.213.0.1:PORT.`,
		Example: "torpor allow shop 10.0.0.5:5432",
	}, showAllowed, func(ctx context.Context, c *client.Client, args []string) (client.Settings, error) {
		if len(args) == 1 {
			return c.Settings(ctx, args[0])
		}
		return c.Allow(ctx, args[0], args[1])
	})
}

func disallowCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:     "disallow APP ADDRESS:PORT",
		Short:   "Take back what allow gave",
		Example: "torpor disallow shop 10.0.0.5:5432",
	}, showAllowed, onAppWith((*client.Client).Disallow))
}

func showAllowed(w io.Writer, s client.Settings) {
	for _, address := range s.Allow {
		row(w, address.String())
	}
}
