package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	for _, sub := range cmd.Commands() {
		visit(sub)
		eachCommand(sub, visit)
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	eachCommand(rootCommand(), func(cmd *cobra.Command) {
		if cmd.Short == "" || cmd.Example == "" {
			t.Errorf("%s lacks a description or an example", cmd.CommandPath())
		}
		for example := range strings.Lines(cmd.Example) {
			line, _, _ := strings.Cut(example, " < ")
			_, line, _ = strings.Cut(line, "torpor ")
			found, args, err := rootCommand().Find(strings.Fields(line))
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(example), err)
			}
		}
	})
}

func TestTheManualHasEveryCommandAndFlagOfServe(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, cmd := range rootCommand().Commands() {
		if !strings.Contains(string(manual), "`"+cmd.Name()) {
			t.Errorf("docs/cli.md lacks the command %s", cmd.Name())
		}
		if cmd.Name() == "serve" {
			cmd.Flags().VisitAll(func(f *pflag.Flag) {
				if !strings.Contains(string(manual), "`--"+f.Name) {
					t.Errorf("docs/cli.md lacks serve --%s", f.Name)
				}
			})
		}
	}
}

func TestMistakesAreNamedBeforeAnyServerIsCalled(t *testing.T) {
	t.Setenv("TORPOR_DATA", t.TempDir())
	t.Setenv("TORPOR_SERVER", "")
	t.Setenv("TORPOR_TOKEN", "")
	for line, want := range map[string]string{
		"status":                               "APP is missing",
		"status,a,b":                           `"b" is one argument too many`,
		"rm,":                                  "APP is empty",
		"exec,shop,--":                         "COMMAND is missing",
		"env,sett":                             `no command "sett"`,
		"stauts":                               "status",
		"list,--all":                           "torpor list --help",
		"create,shop":                          "--from is missing",
		"deploy,--preview,":                    "--preview is empty",
		"deploy,--ttl,1h":                      "with --preview",
		"deploy,--preview,1,--ttl,soon":        "is not a duration",
		"deploy,--keep-data,--discard-data":    "contradict",
		"deploy,--env,NOT_IN_THE_ENVIRONMENT":  "has no value",
		"deploy,--env-file,nonesuch":           "no such file",
		"token,create,ci,--previews-of,":       "--previews-of is empty",
		"list,--server,ftp://torpor.example":   "not a server's address",
		"list,--server,https://torpor.example": "needs a token",
		"list":                                 "no server is running",
	} {
		root := rootCommand()
		root.SetArgs(strings.Split(line, ","))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestAFlagOutranksItsVariable(t *testing.T) {
	t.Setenv("TORPOR_TO", "archived")
	for want, args := range map[string][]string{"archived": nil, "paused": {"--to", "paused"}} {
		cmd := sleepCommand()
		if cmd.ParseFlags(args) != nil || readVariables(cmd.Flags()) != nil || flagText(cmd, "to") != want {
			t.Errorf("%v: got %s, want %s", args, flagText(cmd, "to"), want)
		}
	}
}

func TestWhatGuestsSendCannotSteerTheTerminal(t *testing.T) {
	var out strings.Builder
	row(&out, "a\x1b[2J\tb", "c\r\u009b")
	if out.String() != "a [2J b\tc  \n" {
		t.Errorf("got %q", out.String())
	}
}
