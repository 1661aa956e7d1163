package main

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"torpor/internal/backup"
)

type restored struct {
	Data string `json:"data"`
}

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the whole server to a file, or restore it from one",
		Long: `Write a running server to FILE, or with - to standard output: every app with its memory, disks
and checkpoints, and the releases, settings, tokens and secret key. Apps run on. Keep the file secret.

With --restore, make an empty data directory of FILE instead, for serve to start on.`,
		Example: "sudo torpor backup /mnt/backups/monday.torpor\nsudo torpor backup --restore monday.torpor",
	}
	restore := cmd.Flags().Bool("restore", false, "read FILE into --data, which must be empty")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return interruptible(func(ctx context.Context) error {
			if *restore {
				return restoreBackup(ctx, cmd, args[0])
			}
			return writeBackup(ctx, cmd, args[0])
		})
	}
	return cmd
}

func writeBackup(ctx context.Context, cmd *cobra.Command, path string) error {
	c, err := connect(cmd)
	if err != nil {
		return err
	}
	return export(cmd, path, func(w io.Writer) error {
		stream, err := c.Backup(ctx)
		if err != nil {
			return err
		}
		defer stream.Close()
		if err = backup.Copy(w, stream); errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the server broke off the backup: its log says why")
		}
		return err
	})
}

func restoreBackup(ctx context.Context, cmd *cobra.Command, path string) (err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
	} else if term.IsTerminal(syscall.Stdin) {
		return errors.New("there is no backup to restore: name a FILE, or pipe one in")
	}
	data := flagText(cmd, "data")
	if err := backup.Restore(ctx, file, data); err != nil {
		return err
	}
	return report(cmd, restored{data}, func(w io.Writer, r restored) { row(w, "Restored into "+r.Data+": start the server on it") })
}
