package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

// parameters reads a usage line such as "set APP KEY=VALUE...". Brackets make one optional.
func parameters(cmd *cobra.Command) []string {
	return slices.DeleteFunc(strings.Fields(cmd.Use)[1:], func(word string) bool { return word == "--" })
}

func checkArguments(cmd *cobra.Command, args []string) error {
	params := parameters(cmd)
	var problem string
	switch {
	case len(args) < len(params) && !strings.HasPrefix(params[len(args)], "["):
		problem = strings.TrimSuffix(params[len(args)], "...") + " is missing"
	case len(args) > len(params) && !strings.Contains(cmd.Use, "..."):
		problem = fmt.Sprintf("%q is one argument too many", args[len(params)])
	case len(args) > 0 && args[0] == "":
		problem = strings.Trim(params[0], "[.]") + " is empty"
	default:
		return nil
	}
	return fmt.Errorf("%s: write `%s %s`", problem, cmd.Parent().CommandPath(), cmd.Use)
}

func completeArguments(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	params := parameters(cmd)
	if len(args) >= len(params) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	switch param := strings.Trim(params[len(args)], "[.]"); {
	case param == "APP" || param == "SOURCE":
		return completeApps(cmd, client.Filter{Name: typed})
	case param == "DIR" || param == "FILE":
		return nil, cobra.ShellCompDirectiveDefault
	case strings.Contains(param, "|"):
		return strings.Split(param, "|"), cobra.ShellCompDirectiveNoFileComp
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// completeApps offers nothing if the server does not answer promptly.
func completeApps(cmd *cobra.Command, filter client.Filter) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if readVariables(cmd.Flags()) == nil {
		if c, err := connect(cmd); err == nil {
			page, _ := c.List(ctx, filter)
			for _, a := range page.Apps {
				if strings.HasPrefix(a.Name, filter.Name) {
					names = append(names, cobra.CompletionWithDesc(a.Name, string(a.State)))
				}
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func completeFlag(cmd *cobra.Command, flag string, choices ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}
