package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func seedsCommand() *cobra.Command {
	verify := &cobra.Command{
		Use:     "verify",
		Short:   "Read all that is in use from the store, and check every SHA256",
		Example: "torpor seeds verify",
	}
	withClient(verify, func(ctx context.Context, c *client.Client, _ []string) error {
		found, err := c.Verify(ctx)
		if err != nil {
			return err
		}
		if err := report(verify, found, showVerified); err != nil || len(found.Problems) == 0 {
			return err
		}
		return fmt.Errorf("the store has %d problems: put the damaged objects back from a backup, or deploy those apps again", len(found.Problems))
	})
	return parent("seeds", "List the templates, and check and clean the store",
		calling(&cobra.Command{
			Use:     "list",
			Short:   "List the templates, and what the store and cache hold",
			Example: "torpor seeds list",
		}, showSeeds, onServer((*client.Client).Seeds)),
		verify,
		calling(&cobra.Command{
			Use:     "gc",
			Short:   "Delete what nothing has used for an hour; the server also does this by itself",
			Example: "torpor seeds gc",
		}, showCollected, onServer((*client.Client).GC)),
	)
}

func showSeeds(w io.Writer, s client.Seeds) {
	row(w, "TEMPLATE", "CURRENT", "CREATED", "ORIGIN")
	for _, t := range s.Templates {
		row(w, t.Name, short(t.Generation), when(t.Created), t.Origin)
	}
	fmt.Fprintf(w, "\nThe store holds %s. The cache holds %s, of %s.\n", size(s.Usage.StoredBytes), size(s.Usage.CacheBytes), size(s.Usage.CacheLimit))
}

func showVerified(w io.Writer, r client.StoreReport) {
	lines(w, r.Problems)
	fmt.Fprintf(w, "Checked %d manifests and %d packs (%s): %d problems.\n", r.Manifests, r.Packs, size(r.Bytes), len(r.Problems))
}

func showCollected(w io.Writer, r client.StoreReport) {
	fmt.Fprintf(w, "Deleted %d objects (%s); %s are kept.\n", r.Deleted, size(r.FreedBytes), size(r.Bytes))
}
