package loadtest

import (
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"torpor/app"
)

// The limits of a run.
const (
	maxApps     = 1000
	maxWakes    = 10_000
	maxVisits   = 100_000
	maxRate     = 10_000
	maxRequests = 1_000_000
	maxInFlight = 512
	maxDuration = 24 * time.Hour
)

// Source is what the copies are made of: an app, which is forked, or a template.
type Source struct {
	Name     string `json:"name"`
	Template bool   `json:"template"`
}

// Options describe a run. The errors of Run name them as the command's flags.
type Options struct {
	Source    Source
	Scenarios []string
	Path      string
	// Limit ends the run, which then reports what it has.
	Limit    time.Duration
	Progress io.Writer

	States []string // that the wakes start from
	Wakes  int      // from each state; a fifth as many boots

	Apps        int // in a burst, and in the day
	Concurrency int // of a burst

	Rate     int           // of the steady load, per second
	Duration time.Duration // of the steady load, and of the day as it is played
	Visits   int           // in the day
}

// Defaults takes two or three minutes for a small app.
func Defaults() Options {
	return Options{
		Scenarios: Scenarios(), Path: "/", Limit: 30 * time.Minute, Progress: io.Discard,
		States: states(), Wakes: 20, Apps: 16, Concurrency: 8, Rate: 50, Duration: 30 * time.Second, Visits: 200,
	}
}

// Scenarios lists them in the order in which they run.
func Scenarios() []string { return []string{wakesGroup, burstGroup, steadyGroup, dayGroup} }

func states() []string {
	return []string{string(app.Paused), string(app.Hibernated), string(app.Archived), app.FromBoot}
}

func (o Options) check() (path *url.URL, err error) {
	for _, err := range []error{
		oneOf("scenario", o.Scenarios, Scenarios()), oneOf("states", o.States, states()),
		within("wakes", o.Wakes, 1, maxWakes), within("apps", o.Apps, 1, maxApps),
		within("concurrency", o.Concurrency, 1, maxInFlight), within("rate", o.Rate, 1, maxRate),
		within("visits", o.Visits, 1, maxVisits), within("duration", o.Duration, time.Second, time.Hour),
		within("limit", o.Limit, time.Second, maxDuration),
	} {
		if err != nil {
			return nil, err
		}
	}
	if o.steadyRequests() > maxRequests && slices.Contains(o.Scenarios, steadyGroup) {
		return nil, fmt.Errorf("--rate for --duration makes more than %d requests: lower either", maxRequests)
	}
	if path, err = url.ParseRequestURI(o.Path); err != nil || !strings.HasPrefix(o.Path, "/") {
		return nil, fmt.Errorf("--path %q is not a path: write it like /cart?id=1", o.Path)
	}
	return path, nil
}

func (o Options) steadyRequests() int { return int(float64(o.Rate) * o.Duration.Seconds()) }

func oneOf(flag string, given, known []string) error {
	if len(given) == 0 {
		given = []string{""}
	}
	for _, word := range given {
		if !slices.Contains(known, word) {
			return fmt.Errorf("--%s cannot be %q: choose from %s", flag, word, strings.Join(known, ", "))
		}
	}
	return nil
}

func within[T int | time.Duration](flag string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("--%s must be from %v to %v", flag, least, most)
	}
	return nil
}
