package loadtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/wait"
)

const (
	// Copies are made and removed this many at a time.
	copiesAtOnce = 4
	// settling lets the server finish what follows a wake or a sleep, such as refilling its pool.
	settling        = 100 * time.Millisecond
	removalPatience = 2 * time.Minute
)

// subject is an app under test.
type subject struct {
	client    *client.Client
	transport http.RoundTripper
	name, url string
}

func (s subject) get(ctx context.Context) (sample, error) { return get(ctx, s.transport, s.url) }

func (s subject) sleep(ctx context.Context, to app.State) error {
	_, err := s.client.Sleep(ctx, s.name, to)
	return err
}

// wake puts the app in a state, and times the request that wakes it.
func (s subject) wake(ctx context.Context, from string) (sample, error) {
	if from == app.FromBoot {
		return s.boot(ctx)
	}
	if err := s.sleep(ctx, app.State(from)); err != nil {
		return sample{}, err
	}
	if err := wait.For(ctx, settling); err != nil {
		return sample{}, err
	}
	return s.wakeAsleep(ctx, from)
}

func (s subject) wakeAsleep(ctx context.Context, from string) (sample, error) {
	woken, err := s.get(ctx)
	if err == nil && woken.from != from {
		err = fmt.Errorf("%s was %s, but its answer has Torpor-Wake: %q; `torpor events` says why", s.name, from, woken.from)
	}
	return woken, err
}

// boot adds a first request to the server's timing of a restart's boot, since no command makes
// a request find an app without a snapshot.
func (s subject) boot(ctx context.Context) (sample, error) {
	before, err := s.lastBoot(ctx)
	if err != nil {
		return sample{}, err
	}
	if _, err := s.client.Restart(ctx, s.name); err != nil {
		return sample{}, err
	}
	first, err := s.get(ctx)
	if err != nil {
		return sample{}, err
	}
	boot, err := s.lastBoot(ctx)
	if err != nil {
		return sample{}, err
	} else if boot.Start.Equal(before.Start) {
		return sample{}, errors.New("the server has no event for the boot")
	}
	first.from, first.stages = boot.From, boot.Stages
	for _, stage := range boot.Stages {
		first.took += time.Duration(stage.MS * float64(time.Millisecond))
	}
	return first, nil
}

func (s subject) lastBoot(ctx context.Context) (app.Wake, error) {
	events, err := s.client.Events(ctx, s.name)
	for _, event := range slices.Backward(events) {
		if event.Wake != nil && event.Wake.From == app.FromBoot {
			return *event.Wake, nil
		}
	}
	return app.Wake{}, err
}

// copies are the throwaway apps of one run. Nothing else is ever requested, put to sleep or removed.
type copies struct {
	client *client.Client
	source Source
	path   *url.URL
	prefix string
	ready  []subject

	mu    sync.Mutex // guards names
	names []string   // of every app that may exist
}

// take returns n copies that have each answered once. New ones are hibernated.
func (c *copies) take(ctx context.Context, n int) ([]subject, error) {
	if have := len(c.ready); have < n {
		more := make([]subject, n-have)
		if err := inParallel(len(more), copiesAtOnce, func(i int) (err error) {
			more[i], err = c.make(ctx, fmt.Sprint(c.prefix, have+i+1))
			return err
		}); err != nil {
			return nil, err
		}
		c.ready = append(c.ready, more...)
	}
	return c.ready[:n], nil
}

func (c *copies) make(ctx context.Context, name string) (subject, error) {
	made, err := c.create(ctx, name)
	if err != nil {
		return subject{}, err
	}
	if _, err := c.client.SetCron(ctx, name, false); err != nil {
		return subject{}, err
	}
	// A copy has the original's data, or its variables at least, so only this run may see it.
	if _, err := c.client.SetAccess(ctx, name, client.Access{Mode: client.Private}); err != nil {
		return subject{}, err
	}
	link, err := c.client.Share(ctx, name, app.Duration(2*maxDuration))
	if err != nil {
		return subject{}, err
	}
	target, err := url.Parse(link.URL)
	if err != nil {
		return subject{}, err
	}
	target.Path, target.RawPath = c.path.Path, c.path.RawPath
	if c.path.RawQuery != "" {
		target.RawQuery = c.path.RawQuery + "&" + target.RawQuery
	}
	s := subject{client: c.client, transport: wakeTransport(), name: name, url: target.String()}
	if _, err := s.get(ctx); err != nil {
		return s, fmt.Errorf("the copy at %s does not answer well: %w; this machine must reach that address, and --path names what is requested", made.URL, err)
	}
	return s, s.sleep(ctx, app.Hibernated)
}

// create is not cut short by ctx: an app that appeared after its removal would be left behind.
func (c *copies) create(ctx context.Context, name string) (client.App, error) {
	if ctx.Err() != nil {
		return client.App{}, context.Cause(ctx)
	}
	c.mu.Lock()
	c.names = append(c.names, name)
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestPatience)
	defer cancel()
	if c.source.Template {
		return c.client.Create(ctx, name, c.source.Name)
	}
	return c.client.Fork(ctx, c.source.Name, name)
}

// remove goes on after ctx has ended, and past failures.
func (c *copies) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalPatience)
	defer cancel()
	failures := make([]error, len(c.names))
	_ = inParallel(len(c.names), copiesAtOnce, func(i int) error {
		if _, err := c.client.Remove(ctx, c.names[i]); !errors.Is(err, app.ErrNotFound) {
			failures[i] = err
		}
		return nil
	})
	for _, err := range failures {
		if err != nil {
			return fmt.Errorf("copies named %s* may be left (%w): remove them with `torpor rm`", c.prefix, err)
		}
	}
	return nil
}

// inParallel calls f for 0 to n-1, at most limit at a time, and starts none after a failure.
func inParallel(n, limit int, f func(i int) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(limit)
	for i := range n {
		group.Go(func() error {
			if failed.Err() == nil {
				return f(i)
			}
			return nil
		})
	}
	return group.Wait()
}
