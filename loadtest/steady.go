package loadtest

import (
	"context"
	"fmt"
	"sync"
	"time"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/wait"
)

const steadyGroup = "steady"

var errBacklog = fmt.Errorf("%d requests were waiting already: the app cannot keep up with this --rate", maxInFlight)

// steady loads one running app.
func (r *run) steady(ctx context.Context, apps []subject) error {
	r.say("Sending %d requests a second for %s", r.Rate, r.Duration)
	if _, err := apps[0].get(ctx); err != nil {
		return err
	}
	if err := r.atFixedRate(ctx, apps[0].url); err != nil {
		return err
	}
	return apps[0].sleep(ctx, app.Hibernated)
}

// atFixedRate sends on schedule whether or not answers come, and times each request from when it
// was due. A stall therefore counts against every request that it held up, not only the first.
func (r *run) atFixedRate(ctx context.Context, url string) error {
	transport := newTransport(client.Dial)
	defer transport.CloseIdleConnections()
	var pending sync.WaitGroup
	name, places, start := fmt.Sprintf("%d a second", r.Rate), make(chan struct{}, maxInFlight), time.Now()
	for i := range r.steadyRequests() {
		due := start.Add(time.Duration(i) * time.Second / time.Duration(r.Rate))
		if wait.For(ctx, time.Until(due)) != nil {
			break
		}
		select {
		case places <- struct{}{}:
			pending.Go(func() {
				s, err := getSince(ctx, transport, url, due)
				<-places
				_ = r.record(ctx, steadyGroup, name, s, err) // the loop sees the end too
			})
		default:
			r.add(steadyGroup, name, sample{}, errBacklog)
		}
	}
	pending.Wait()
	return context.Cause(ctx)
}
