package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
)

type logLine struct {
	Process string `json:"process"`
	Text    string `json:"text"`
}

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "logs APP",
		Short:   "Print an app's output, without waking it",
		Long:    "Print an app's output, without waking it. With --json, it is an array; with --follow too,\none object a line.",
		Example: "torpor logs shop\ntorpor logs shop -f --tail 20",
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing, through sleeps and wakes")
	tail := cmd.Flags().IntP("tail", "n", 0, "start with the last `N` lines (default: all that are kept)")
	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		if !wantsJSON(cmd) {
			return c.Logs(ctx, args[0], *tail, *follow, tame(os.Stdout))
		}
		r, w := io.Pipe()
		go func() { w.CloseWithError(c.Logs(ctx, args[0], *tail, *follow, w)) }()
		all := []logLine{}
		for text := bufio.NewReader(r); ; {
			line, err := text.ReadString('\n')
			if line != "" && *follow {
				err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(parseLogLine(line)))
			} else if line != "" {
				all = append(all, parseLogLine(line))
			}
			switch {
			case err == nil:
			case !errors.Is(err, io.EOF):
				return err
			case *follow:
				return nil
			default:
				return report(cmd, all, nil)
			}
		}
	})
}

func parseLogLine(line string) logLine {
	line = strings.TrimSuffix(line, "\n")
	if process, text, ok := strings.Cut(line, ": "); ok {
		return logLine{process, text}
	}
	return logLine{Text: line}
}
