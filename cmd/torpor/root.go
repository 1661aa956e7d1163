package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

const defaultData = "/var/lib/torpor"

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "torpor",
		Short: "Run web apps in microVMs that cost nothing while idle",
		Long: `Torpor runs web apps in microVMs that cost nothing while idle. A request to a sleeping app
wakes it from a snapshot, with its memory as it was.

The client finds the server on this machine through --data, and a remote one through
TORPOR_SERVER and TORPOR_TOKEN. Each flag is also a variable: --data is TORPOR_DATA.`,
		Example: `sudo torpor serve
sudo torpor deploy ./shop
curl http://shop.localhost:8080`,
		Version:           currentVersion(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return readVariables(cmd.Flags()) },
	}
	root.PersistentFlags().String("data", defaultData, "the server's data `DIR`")
	root.PersistentFlags().String("server", "", "`URL` of a remote server, whose token is in TORPOR_TOKEN")
	root.PersistentFlags().Bool("json", false, "print JSON")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see `%s --help`", err, cmd.CommandPath())
	})

	addGroup(root, "Apps", deployCommand(), createCommand(), forkCommand(), listCommand(), statusCommand(),
		logsCommand(), eventsCommand(), execCommand(), sleepCommand(), wakeCommand(), restartCommand(),
		rmCommand(), undeleteCommand())
	addGroup(root, "Releases and data", envCommand(), releasesCommand(), rollbackCommand(), checkpointCommand(),
		checkpointsCommand(), restoreCommand(), volumeCommand(), previewCommand(), cronCommand())
	addGroup(root, "Network and access", domainCommand(), portCommand(), accessCommand(), shareCommand(),
		allowCommand(), disallowCommand())
	addGroup(root, "Server", append(serverCommands(), tokenCommand(), seedsCommand(), nodeCommand(), loadtestCommand(), versionCommand())...)
	finish(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// finish gives each command what follows from its usage line.
func finish(cmd *cobra.Command) {
	if cmd.Example != "" {
		cmd.Example = "  " + strings.ReplaceAll(cmd.Example, "\n", "\n  ")
	}
	for _, sub := range cmd.Commands() {
		finish(sub)
	}
	if !cmd.HasSubCommands() {
		cmd.Args = checkArguments
		if cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = completeArguments
		}
	}
}

// parent makes a command that only holds others.
func parent(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		return fmt.Errorf("%s has no command %q: see `%s --help`", cmd.Name(), args[0], cmd.CommandPath())
	}}
	cmd.AddCommand(commands...)
	var examples []string
	for _, sub := range commands {
		examples = append(examples, sub.Example)
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}
