package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

// connect picks the server. A --data that was typed outranks TORPOR_SERVER.
func connect(cmd *cobra.Command) (*client.Client, error) {
	if server := flagText(cmd, "server"); server != "" && (cmd.Flag("server").Changed || !cmd.Flag("data").Changed) {
		return client.Remote(server, os.Getenv("TORPOR_TOKEN"))
	}
	return client.Local(flagText(cmd, "data")), nil
}

// interruptible runs work with a context that ends at the first Ctrl-C; a second ends the program.
func interruptible(work func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		return errors.Join(err, exitStatus(130))
	}
	return err
}

// withClient makes cmd run work against the server.
func withClient(cmd *cobra.Command, work func(ctx context.Context, c *client.Client, args []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		return interruptible(func(ctx context.Context) error { return work(ctx, c, args) })
	}
	return cmd
}

// calling makes cmd call the server and print the result: through show, or as JSON.
func calling[T any](cmd *cobra.Command, show func(io.Writer, T), call func(ctx context.Context, c *client.Client, args []string) (T, error)) *cobra.Command {
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		result, err := call(ctx, c, args)
		if err != nil {
			return err
		}
		return report(cmd, result, show)
	})
}

// onApp adapts a call that takes only an app's name.
func onApp[T any](call func(*client.Client, context.Context, string) (T, error)) func(context.Context, *client.Client, []string) (T, error) {
	return func(ctx context.Context, c *client.Client, args []string) (T, error) { return call(c, ctx, args[0]) }
}

// onAppWith adapts a call that takes an app's name and one more word, which may be absent.
func onAppWith[T any](call func(*client.Client, context.Context, string, string) (T, error)) func(context.Context, *client.Client, []string) (T, error) {
	return func(ctx context.Context, c *client.Client, args []string) (T, error) {
		return call(c, ctx, args[0], optional(args, 1))
	}
}

// onServer adapts a call that takes nothing.
func onServer[T any](call func(*client.Client, context.Context) (T, error)) func(context.Context, *client.Client, []string) (T, error) {
	return func(ctx context.Context, c *client.Client, _ []string) (T, error) { return call(c, ctx) }
}

func optional(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}
