package main

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"torpor/gateway/api/client"
)

type execResult struct {
	Status int    `json:"exit_status"`
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

func execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec APP -- COMMAND...",
		Short: "Run a command in an app's VM, and exit with its status",
		Long:  "Run a command in an app's VM, waking it if need be, and exit with the command's status.\nWith --json, its output is collected into one object.",
		Example: `torpor exec shop -- sh
torpor exec shop --service db -- psql -U postgres < dump.sql`,
	}
	service := cmd.Flags().String("service", "", "run it as this `SERVICE` of the app does")
	tty := cmd.Flags().BoolP("tty", "t", false, "give it a terminal (default: if input and output are one)")
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		command := client.Exec{Argv: args[1:], Service: *service}
		stdio := client.Stdio{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
		var stdout, stderr strings.Builder
		interactive := term.IsTerminal(syscall.Stdin) && term.IsTerminal(syscall.Stdout)
		if wantsJSON(cmd) {
			stdio.Out, stdio.Err, interactive = &stdout, &stderr, false
		}
		if *tty || interactive && !cmd.Flag("tty").Changed {
			command.TTY, stdio.Resize = new(windowSize()), watchWindow()
			if before, err := term.MakeRaw(syscall.Stdin); err == nil {
				defer func() { _ = term.Restore(syscall.Stdin, before) }() // the terminal may have gone
			}
		}
		status, err := c.Exec(ctx, args[0], command, stdio)
		if err == nil && wantsJSON(cmd) {
			err = report(cmd, execResult{status, stdout.String(), stderr.String()}, nil)
		}
		if err == nil && status != 0 {
			return exitStatus(status)
		}
		return err
	})
}

func windowSize() client.WindowSize {
	cols, rows, err := term.GetSize(syscall.Stdout)
	if err != nil || rows == 0 {
		return client.WindowSize{Rows: 24, Cols: 80}
	}
	return client.WindowSize{Rows: uint16(rows), Cols: uint16(cols)}
}

func watchWindow() <-chan client.WindowSize {
	changes, sizes := make(chan os.Signal, 1), make(chan client.WindowSize)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		for range changes {
			sizes <- windowSize()
		}
	}()
	return sizes
}
