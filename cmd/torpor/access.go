package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"torpor/gateway/api/client"
)

func accessCommand() *cobra.Command {
	return calling(&cobra.Command{
		Use:   "access APP [public|private|password|forward-auth] [URL]",
		Short: "Show or set who may visit an app",
		Long: `Show or set who may visit an app. Setting it revokes all links and sessions.

  public        anyone
  private       holders of a link from torpor share
  password      they, and whoever knows the password, which is read from standard input
  forward-auth  they, and whoever the single sign-on proxy at URL admits`,
		Example: `torpor access shop private
torpor access shop password < password.txt
torpor access shop forward-auth https://sso.example.com/verify`,
	}, showAccess, func(ctx context.Context, c *client.Client, args []string) (client.Settings, error) {
		settings, err := c.Settings(ctx, args[0])
		if err != nil || len(args) == 1 {
			return settings, err
		}
		access := client.Access{Mode: args[1], URL: optional(args, 2)}
		if access.Mode == client.Password {
			if access.URL != "" {
				return settings, errors.New("a password on the command line is seen by other users: give it on standard input")
			}
			if access.Password, err = readPassword(); err != nil {
				return settings, err
			}
		}
		return c.SetAccess(ctx, args[0], access)
	})
}

func showAccess(w io.Writer, s client.Settings) { row(w, s.Access, s.ForwardAuth) }

func readPassword() (string, error) {
	before, err := term.MakeRaw(syscall.Stdin)
	if err != nil { // not a terminal
		line, err := bufio.NewReader(io.LimitReader(os.Stdin, 4096)).ReadString('\n')
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return strings.TrimRight(strings.TrimPrefix(line, "\ufeff"), "\r\n"), err
	}
	password, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stderr}, "").ReadPassword("Password: ")
	if err = errors.Join(err, term.Restore(syscall.Stdin, before)); err != nil {
		return "", fmt.Errorf("no password was given: %w", err)
	}
	return password, nil
}
