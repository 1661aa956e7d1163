// Package loadtest measures a server from outside, on throwaway copies of an app. Its tests
// with the tag bench are the benchmarks beside Torpor's peers.
package loadtest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"torpor/app"
	"torpor/gateway/api/client"
)

// Report is what a run measured.
type Report struct {
	Server client.Info `json:"server"`
	Source Source      `json:"source"`
	Series []Series    `json:"series"`
	Notes  []string    `json:"notes"`
}

// Failed counts the requests that got no good answer.
func (r *Report) Failed() (failed int) {
	for _, s := range r.Series {
		failed += s.Failed
	}
	return failed
}

// run is a load test in progress.
type run struct {
	Options
	recorder
	copies *copies
	notes  []string
}

// Run makes copies, measures them and removes them. With an error, the report has what was
// measured until then.
func Run(ctx context.Context, c *client.Client, o Options) (Report, error) {
	report := Report{Source: o.Source}
	path, err := o.check()
	if err != nil {
		return report, err
	}
	if report.Server, err = c.Info(ctx); err != nil {
		return report, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.Limit, fmt.Errorf("the load test reached its --limit of %s", o.Limit))
	defer cancel()
	r := &run{Options: o, notes: []string{}, copies: &copies{client: c, source: o.Source, path: path, prefix: "loadtest-" + app.NewID()[:8] + "-"}}
	if err = r.play(ctx); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	report.Series, report.Notes = r.series(), r.notes
	r.say("Removing the copies")
	return report, errors.Join(err, r.copies.remove(ctx))
}

func (r *run) play(ctx context.Context) error {
	scenarios := map[string]struct {
		apps int
		play func(context.Context, []subject) error
	}{wakesGroup: {1, r.wakes}, burstGroup: {r.Apps, r.burst}, steadyGroup: {1, r.steady}, dayGroup: {r.Apps, r.day}}
	for _, name := range Scenarios() {
		if !slices.Contains(r.Scenarios, name) {
			continue
		}
		if missing := scenarios[name].apps - len(r.copies.ready); missing > 0 {
			r.say("Copying %s (%d to make, named %sN)", r.Source.Name, missing, r.copies.prefix)
		}
		apps, err := r.copies.take(ctx, scenarios[name].apps)
		if err == nil {
			err = scenarios[name].play(ctx, apps)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// record leaves out a request that the end of the run cut short, and returns why it ended.
func (r *run) record(ctx context.Context, group, name string, s sample, err error) error {
	if ctx.Err() == nil {
		r.add(group, name, s, err)
	}
	return context.Cause(ctx)
}

func (r *run) say(format string, args ...any) { fmt.Fprintf(r.Progress, format+"\n", args...) }

func (r *run) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}
