package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func variableOf(flag string) string {
	return "TORPOR_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// readVariables gives each flag that was not typed the value of its variable.
func readVariables(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		value := os.Getenv(variableOf(f.Name))
		if f.Changed || value == "" || f.Annotations[cobra.FlagSetByCobraAnnotation] != nil {
			return
		}
		if invalid := f.Value.Set(value); invalid != nil {
			err = fmt.Errorf("%s is not valid: %w", variableOf(f.Name), invalid)
		}
	})
	return err
}

func flagText(cmd *cobra.Command, name string) string { return cmd.Flag(name).Value.String() }

// parsed is a flag of a type that has a Parse function.
type parsed[T interface {
	comparable
	fmt.Stringer
}] struct {
	value *T
	parse func(string) (T, error)
}

func (p parsed[T]) Set(text string) (err error) {
	*p.value, err = p.parse(text)
	return err
}

func (p parsed[T]) String() string {
	if *p.value == *new(T) {
		return ""
	}
	return (*p.value).String()
}

func (parsed[T]) Type() string { return "string" }

// previewRef refuses an empty --preview: in CI that is an unset variable, and would aim the
// command at the main app.
func previewRef(cmd *cobra.Command) (string, error) {
	ref := flagText(cmd, "preview")
	if _, set := os.LookupEnv(variableOf("preview")); strings.TrimSpace(ref) == "" && (set || cmd.Flag("preview").Changed) {
		return "", errors.New("--preview is empty: name a branch or pull request, or leave it out for the main app")
	}
	return ref, nil
}

// parsePairs reads KEY=VALUE words. A KEY alone takes its value from this process's
// environment, which keeps a secret out of the command line.
func parsePairs(words []string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, word := range words {
		key, value, ok := strings.Cut(word, "=")
		if !ok {
			if value, ok = os.LookupEnv(key); !ok {
				return nil, fmt.Errorf("%.20q has no value: write KEY=VALUE, or export KEY first", key)
			}
		}
		pairs[key] = value
	}
	return pairs, nil
}
