package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

func envCommand() *cobra.Command {
	var previews bool
	set := &cobra.Command{
		Use:     "set APP [KEY=VALUE...]",
		Short:   "Set variables, and restart the app with them",
		Long:    "Set variables, and restart the app with them on the same root disk. KEY alone takes its\nvalue from this shell.",
		Example: "torpor env set shop LOG_LEVEL=debug\ntorpor env set shop --previews --env-file .env.preview",
	}
	files := set.Flags().StringArray("env-file", nil, "set the variables in this `FILE`")
	calling(set, showState, func(ctx context.Context, c *client.Client, args []string) (client.App, error) {
		env, err := readEnv(*files, args[1:])
		if err != nil {
			return client.App{}, err
		} else if len(env) == 0 {
			return client.App{}, errors.New("there is nothing to set: give KEY=VALUE or --env-file")
		}
		return c.ChangeEnv(ctx, args[0], client.EnvChange{Set: env, Previews: previews}, tame(os.Stderr))
	})
	unset := calling(&cobra.Command{
		Use:     "unset APP KEY...",
		Short:   "Remove variables, and restart the app without them",
		Example: "torpor env unset shop LOG_LEVEL",
	}, showState, func(ctx context.Context, c *client.Client, args []string) (client.App, error) {
		return c.ChangeEnv(ctx, args[0], client.EnvChange{Unset: args[1:], Previews: previews}, tame(os.Stderr))
	})
	list := calling(&cobra.Command{
		Use:     "list APP",
		Short:   "List the variables' names; values are never shown",
		Example: "torpor env list shop",
	}, lines, func(ctx context.Context, c *client.Client, args []string) ([]string, error) {
		return c.EnvNames(ctx, args[0], previews)
	})
	cmd := parent("env", "Set, unset and list an app's variables", set, unset, list)
	cmd.PersistentFlags().BoolVar(&previews, "previews", false, "the variables that the app's previews get, not its own")
	return cmd
}
