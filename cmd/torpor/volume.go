package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"torpor/app"
	"torpor/gateway/api/client"
)

func volumeCommand() *cobra.Command {
	return parent("volume", "List, grow, export, import and remove an app's volumes",
		calling(&cobra.Command{
			Use:     "list APP",
			Short:   "List an app's volumes",
			Example: "torpor volume list shop",
		}, showVolumes, onApp((*client.Client).Volumes)),
		calling(&cobra.Command{
			Use:     "grow APP VOLUME SIZE",
			Short:   "Make a volume larger",
			Example: "torpor volume grow shop data 20GiB",
		}, showVolumes, growVolume),
		exportCommand(),
		calling(&cobra.Command{
			Use:     "import APP VOLUME [FILE]",
			Short:   "Replace a volume's files with those of a tar, or of standard input",
			Example: "torpor volume import shop data data.tar",
		}, showVolumes, importVolume),
		calling(&cobra.Command{
			Use:     "rm APP VOLUME",
			Short:   "Remove a volume that the live release no longer mounts",
			Example: "torpor volume rm shop old-data",
		}, showVolumes, onAppWith((*client.Client).RemoveVolume)),
	)
}

func showVolumes(w io.Writer, volumes []app.VolumeStatus) {
	row(w, "NAME", "SIZE", "PATH")
	for _, v := range volumes {
		row(w, v.Name, v.Size.String(), cmp.Or(v.Path, "(not mounted)"))
	}
}

func growVolume(ctx context.Context, c *client.Client, args []string) ([]app.VolumeStatus, error) {
	size, err := app.ParseSize(args[2])
	if err != nil {
		return nil, err
	}
	return c.GrowVolume(ctx, args[0], args[1], size)
}

func importVolume(ctx context.Context, c *client.Client, args []string) ([]app.VolumeStatus, error) {
	if path := cmp.Or(optional(args, 2), "-"); path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return c.ImportVolume(ctx, args[0], args[1], file)
	}
	if term.IsTerminal(syscall.Stdin) {
		return nil, errors.New("there is no tar to import: name a FILE, or pipe one in")
	}
	return c.ImportVolume(ctx, args[0], args[1], os.Stdin)
}

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export APP VOLUME [FILE]",
		Short:   "Write a volume's files as a tar, to a file or standard output",
		Example: "torpor volume export shop data data.tar",
	}
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		return export(cmd, cmp.Or(optional(args, 2), "-"), func(w io.Writer) error { return c.ExportVolume(ctx, args[0], args[1], w) })
	})
}
