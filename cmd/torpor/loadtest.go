package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"torpor/gateway/api/client"
	"torpor/loadtest"
)

func loadtestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "loadtest APP",
		Short: "Measure wakes and load on this server, with throwaway copies of an app",
		Long: `Measure this server with private, throwaway forks of APP. APP itself gets no request, and
stands still only for the moment that a fork takes. The copies have its variables and can reach
the internet, so choose a --path with no side effect. They are removed at the end, also after Ctrl-C.

  wakes    one request to an app in each of --states, --wakes times (a boot every fifth time)
  burst    --concurrency requests at once: to one hibernated app, then to --apps of them
  steady   --rate requests a second for --duration, each timed from when it was due
  day      a day of --visits requests over --apps apps, played in --duration

Times run from a request's first byte out to the answer's first byte back. The command fails if
a request did.`,
		Example: `torpor loadtest shop --chart shop.svg
torpor loadtest shop --scenario wakes --states hibernated --wakes 1000
torpor loadtest shop --template --scenario burst,day --apps 200 --json`,
	}
	o, flags := loadtest.Defaults(), cmd.Flags()
	flags.BoolVar(&o.Source.Template, "template", false, "create the copies from the template of that name, not from the app as it is now")
	flags.StringSliceVar(&o.Scenarios, "scenario", o.Scenarios, "the `LIST` of scenarios to run")
	flags.StringVar(&o.Path, "path", o.Path, "the `PATH` to GET")
	flags.StringSliceVar(&o.States, "states", o.States, "the `LIST` of states to wake from")
	flags.IntVar(&o.Wakes, "wakes", o.Wakes, "wakes from each state")
	flags.IntVar(&o.Apps, "apps", o.Apps, "copies in the burst and in the day")
	flags.IntVar(&o.Concurrency, "concurrency", o.Concurrency, "requests at a time in a burst")
	flags.IntVar(&o.Rate, "rate", o.Rate, "requests a second in the steady load")
	flags.IntVar(&o.Visits, "visits", o.Visits, "requests in the day")
	flags.DurationVar(&o.Duration, "duration", o.Duration, "the `TIME` that the steady load and the day each take")
	flags.DurationVar(&o.Limit, "limit", o.Limit, "stop after this `TIME`, and report what was measured")
	chart := flags.String("chart", "", "draw the results in this SVG `FILE`")
	completeFlag(cmd, "scenario", o.Scenarios...)
	completeFlag(cmd, "states", o.States...)

	return withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		if _, err := os.Stat(filepath.Dir(*chart)); err != nil {
			return fmt.Errorf("--chart needs a directory that exists: %w", err)
		}
		o.Source.Name, o.Progress = args[0], os.Stderr
		result, err := loadtest.Run(ctx, c, o)
		if len(result.Series) == 0 {
			return err
		}
		err = errors.Join(err, report(cmd, result, showLoadtest))
		if *chart != "" {
			err = errors.Join(err, os.WriteFile(*chart, result.Chart(), 0o644))
		}
		if failed := result.Failed(); failed > 0 {
			err = errors.Join(err, fmt.Errorf("%d of the requests failed", failed))
		}
		return err
	})
}

func showLoadtest(w io.Writer, r loadtest.Report) {
	times := func(scenario, name, count, failed string, s loadtest.Spread) {
		row(w, scenario, name, count, failed, loadtest.FormatMS(s.P50), loadtest.FormatMS(s.P99), loadtest.FormatMS(s.Max))
	}
	row(w, "SCENARIO", "CASE", "REQUESTS", "FAILED", "P50 MS", "P99 MS", "MAX MS")
	for _, s := range r.Series {
		times(s.Group, s.Name, strconv.Itoa(s.Count), strconv.Itoa(s.Failed), s.Spread)
		for _, stage := range s.Stages {
			times("", "  "+stage.Name, "", "", stage.Spread)
		}
	}
	row(w)
	row(w, fmt.Sprintf("server: %s (%s)", r.Server.VMM, r.Server.Accel))
	lines(w, r.Notes)
	for _, s := range r.Series {
		if s.Error != "" {
			row(w, fmt.Sprintf("%s, %s: the first failure: %s", s.Group, s.Name, s.Error))
		}
	}
}
