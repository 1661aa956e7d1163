package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"torpor/deploy"
	"torpor/deploy/source"
	"torpor/runtime/kernel"
)

type setupResult struct {
	Cache string `json:"cache"`
}

func setupCommand() *cobra.Command {
	var refresh bool
	cmd := &cobra.Command{
		Use:   "setup [DIR...]",
		Short: "Fetch the guest kernel, and the Debian bases of templates, into the machine-wide cache",
		Long: `Fetch the guest kernel and busybox into the machine-wide cache (TORPOR_CACHE, by default
/var/cache/torpor), and the Debian packages that each DIR needs. serve and deploy do this when
needed; after setup, they need no network for it.`,
		Example: "sudo torpor setup\nsudo torpor setup ./shop ./blog",
		RunE: func(cmd *cobra.Command, dirs []string) error {
			if os.Geteuid() != 0 {
				return errors.New("setup needs root, to unpack Debian's packages: run it with sudo")
			}
			if err := interruptible(func(ctx context.Context) error { return setup(ctx, dirs, refresh) }); err != nil {
				return err
			}
			return report(cmd, setupResult{kernel.CacheDir()}, func(w io.Writer, r setupResult) { row(w, "Ready, in "+r.Cache) })
		},
	}
	cmd.Flags().BoolVar(&refresh, "refresh", false, "fetch Debian's current kernel, which servers boot from their next start")
	return cmd
}

func setup(ctx context.Context, dirs []string, refresh bool) error {
	fetch := kernel.Setup
	if refresh {
		fetch = kernel.Refresh
	}
	if err := fetch(ctx, os.Stderr); err != nil {
		return err
	}
	for _, dir := range dirs {
		template, err := source.Prepare(ctx, source.Options{Path: dir, Progress: os.Stderr})
		if err != nil {
			return err
		}
		config := template.Plan().Config
		template.Close()
		if err := deploy.Prefetch(ctx, config, os.Stderr); err != nil {
			return err
		}
	}
	return nil
}
