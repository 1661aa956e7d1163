package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/gateway/api/client"
)

type deployFlags struct {
	request                                       source.Request
	env, envFiles, buildArgs, buildSecrets, allow []string
}

func deployCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy [DIR]",
		Short: "Deploy a directory, and print its URL",
		Long: `Deploy a directory, a git URL with an optional #REF, or one function file, and print its URL.

The app gets a new root disk, and keeps its volumes and variables. The old release serves
until the new one is healthy; with volumes, requests wait. Without --name, an app that came
from another repository or directory is not replaced.`,
		Example: `torpor deploy
torpor deploy ./shop --env-file .env
torpor deploy --preview pr-42 --ttl 72h`,
	}
	var f deployFlags
	flags := cmd.Flags()
	flags.StringVar(&f.request.Name, "name", "", "the `APP`'s name (default: torpor.toml's, or the directory's)")
	flags.String("preview", "", "deploy the preview of this branch or pull request `REF`")
	flags.Var(parsed[app.Duration]{&f.request.TTL, app.ParseDuration}, "ttl", "remove the preview after this `TIME` without a deploy or visit (default 7d)")
	flags.StringArrayVar(&f.env, "env", nil, "set a variable, `KEY=VALUE`; KEY alone takes this shell's value")
	flags.StringArrayVar(&f.envFiles, "env-file", nil, "set the variables in this `FILE`")
	flags.StringArrayVar(&f.buildArgs, "build-arg", nil, "give the build a variable, `KEY=VALUE`")
	flags.StringArrayVar(&f.buildSecrets, "build-secret", nil, "give the build a secret that is not stored, `KEY[=VALUE]`")
	flags.StringArrayVar(&f.allow, "allow", nil, "let a new app reach this private `ADDRESS:PORT` from its first start")
	flags.BoolVar(&f.request.KeepData, "keep-data", false, "move databases found on the old root disk into a volume")
	flags.BoolVar(&f.request.DiscardData, "discard-data", false, "let databases found on the old root disk go")

	return calling(cmd, showURL, func(ctx context.Context, c *client.Client, args []string) (client.App, error) {
		req, err := f.parse(cmd)
		if err != nil {
			return client.App{}, err
		}
		// A missing server or a wrong token should not cost a build first.
		if _, err := c.Info(ctx); err != nil {
			return client.App{}, err
		}
		template, err := source.Prepare(ctx, source.Options{
			Path: cmp.Or(optional(args, 0), "."), BuildArgs: req.BuildArgs, BuildSecrets: req.BuildSecrets, EnvFiles: f.envFiles, Progress: os.Stderr,
		})
		if err != nil {
			return client.App{}, err
		}
		defer template.Close()
		return c.Deploy(ctx, template, req, tame(os.Stderr))
	})
}

func (f *deployFlags) parse(cmd *cobra.Command) (source.Request, error) {
	req := f.request
	for _, text := range f.allow {
		address, err := app.ParseAddress(text)
		if err != nil {
			return req, fmt.Errorf("--allow: %w", err)
		}
		req.Allow = append(req.Allow, address)
	}
	var errs [5]error
	req.Preview, errs[0] = previewRef(cmd)
	req.Env, errs[1] = readEnv(f.envFiles, f.env)
	req.BuildArgs, errs[2] = parsePairs(f.buildArgs)
	req.BuildSecrets, errs[3] = parsePairs(f.buildSecrets)
	switch req.NameGiven = req.Name != "" || cmd.Flag("name").Changed; {
	case req.KeepData && req.DiscardData:
		errs[4] = errors.New("--keep-data and --discard-data contradict each other: give one")
	case cmd.Flag("ttl").Changed && (req.Preview == "" || req.TTL == 0):
		errs[4] = errors.New("--ttl says how long a preview lives: give it with --preview, and above zero")
	case req.NameGiven:
		errs[4] = app.CheckName(req.Name)
	}
	return req, cmp.Or(errs[:]...)
}

// readEnv merges files and then KEY=VALUE words; the later wins.
func readEnv(files, words []string) (map[string]string, error) {
	env := map[string]string{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("--env-file: %w", err)
		}
		read, err := source.ParseEnvFile(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		maps.Copy(env, read)
	}
	typed, err := parsePairs(words)
	maps.Copy(env, typed)
	return env, cmp.Or(err, app.CheckEnv(env))
}
