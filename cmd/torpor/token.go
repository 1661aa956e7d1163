package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func tokenCommand() *cobra.Command {
	create := &cobra.Command{
		Use:     "create NAME",
		Short:   "Make a token, and print it once",
		Example: "torpor token create laptop\ntorpor token create ci --previews-of shop",
	}
	previewsOf := create.Flags().String("previews-of", "", "let it only deploy, see and remove the previews of this `APP`")
	show := func(w io.Writer, t client.Token) {
		row(os.Stderr, "Set TORPOR_TOKEN to this. It cannot be shown again.")
		row(w, t.Secret)
	}
	calling(create, show, func(ctx context.Context, c *client.Client, args []string) (client.Token, error) {
		if create.Flag("previews-of").Changed && *previewsOf == "" {
			return client.Token{}, errors.New("--previews-of is empty: name an app, or leave it out for a token that may do everything")
		}
		return c.CreateToken(ctx, args[0], *previewsOf)
	})
	return parent("token", "Create, list and revoke tokens of the remote API", create,
		calling(&cobra.Command{
			Use:     "list",
			Short:   "List the tokens",
			Example: "torpor token list",
		}, showTokens, onServer((*client.Client).Tokens)),
		calling(&cobra.Command{
			Use:     "revoke NAME",
			Aliases: []string{"rm"},
			Short:   "End a token at once",
			Example: "torpor token revoke ci",
		}, showTokens, onApp((*client.Client).RevokeToken)),
	)
}

func showTokens(w io.Writer, tokens []client.Token) {
	row(w, "NAME", "CREATED", "MAY USE")
	for _, t := range tokens {
		row(w, t.Name, when(t.Created), choose(t.PreviewsOf == "", "everything", "previews of "+t.PreviewsOf))
	}
}
