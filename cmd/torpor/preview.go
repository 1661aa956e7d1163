package main

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func previewCommand() *cobra.Command {
	source := &cobra.Command{
		Use:   "source APP [SOURCE]",
		Short: "Have new previews start with a copy of another app's volumes",
		Long: `Have APP's new previews start with a copy-on-write fork of SOURCE's volumes, or show what is
set. Such previews are private, by a link that the deploy prints; but whoever may deploy a
preview can read the data.`,
		Example: "torpor preview source shop shop-staging\ntorpor preview source shop --none",
	}
	none := source.Flags().Bool("none", false, "start previews with empty volumes again")
	show := func(w io.Writer, s client.Settings) {
		row(w, "New previews start with "+choose(s.PreviewSource == "", "empty volumes", "a copy of the volumes of "+s.PreviewSource))
	}
	calling(source, show, func(ctx context.Context, c *client.Client, args []string) (client.Settings, error) {
		switch {
		case *none && len(args) > 1:
			return client.Settings{}, errors.New("SOURCE and --none contradict each other: give one")
		case *none || len(args) > 1:
			return c.SetPreviewSource(ctx, args[0], optional(args, 1))
		}
		return c.Settings(ctx, args[0])
	})
	return parent("preview", "Say what an app's previews start with", source)
}
