package loadtest

import (
	"context"
	"time"

	"torpor/app"
	"torpor/internal/wait"
)

const burstGroup = "burst"

// burst sends a crowd to one hibernated app, and then one request to each of many.
func (r *run) burst(ctx context.Context, apps []subject) error {
	r.say("Sending bursts, %d requests at a time", r.Concurrency)
	send := func(name string, n int, target func(i int) subject) (time.Duration, error) {
		if err := hibernateAll(ctx, apps); err != nil {
			return 0, err
		}
		start := time.Now()
		err := inParallel(n, r.Concurrency, func(i int) error {
			s, err := target(i).get(ctx)
			return r.record(ctx, burstGroup, name, s, err)
		})
		return time.Since(start), err
	}
	if _, err := send("one app", r.Concurrency, func(int) subject { return apps[0] }); err != nil {
		return err
	}
	took, err := send("many apps", len(apps), func(i int) subject { return apps[i] })
	if err != nil {
		return err
	}
	r.note("burst: waking %d apps, %d at a time, took %.2f s in all", len(apps), r.Concurrency, took.Seconds())
	return hibernateAll(ctx, apps)
}

func hibernateAll(ctx context.Context, apps []subject) error {
	if err := inParallel(len(apps), copiesAtOnce, func(i int) error { return apps[i].sleep(ctx, app.Hibernated) }); err != nil {
		return err
	}
	return wait.For(ctx, 3*settling)
}
