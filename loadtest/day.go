package loadtest

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"torpor/app"
	"torpor/internal/wait"
)

const (
	dayGroup  = "day"
	dayLength = 24 * time.Hour
	// A visitor makes another request with this chance, after this long on average.
	stayChance = 0.6
	meanThink  = 45 * time.Second
)

// planDay returns the times of day of each app's requests, in order. A few apps get most of
// them, and most come in working hours. The same counts always give the same day.
func planDay(apps, requests int) [][]time.Duration {
	random := rand.New(rand.NewPCG(uint64(apps), uint64(requests)))
	popularity := rand.NewZipf(random, 1.1, 2, uint64(apps-1))
	plan := make([][]time.Duration, apps)
	for requests > 0 {
		i := popularity.Uint64()
		at := 13*time.Hour + time.Duration(random.NormFloat64()*float64(5*time.Hour))
		for stays := true; stays && requests > 0 && at >= 0 && at < dayLength; stays = random.Float64() < stayChance {
			plan[i] = append(plan[i], at)
			requests--
			at += time.Duration(random.ExpFloat64() * float64(meanThink))
		}
	}
	for _, times := range plan {
		slices.Sort(times)
	}
	return plan
}

func defaultIdle() app.Idle {
	var config app.Config
	config.ApplyDefaults()
	return config.Idle
}

// idleFor is how long an app is left alone after its request i.
func idleFor(times []time.Duration, i int) time.Duration {
	if i+1 < len(times) {
		return times[i+1] - times[i]
	}
	return dayLength - times[i]
}

// day plays sparse traffic fast. The server's idle timers keep real time, so after each request
// the app is sent at once to the state that the default policy would reach by its next.
func (r *run) day(ctx context.Context, apps []subject) error {
	r.say("Playing a day of %d requests to %d apps in %s", r.Visits, len(apps), r.Duration)
	r.order(dayGroup, append([]string{string(app.Running)}, states()...)...)
	plan, idle, start := planDay(len(apps), r.Visits), defaultIdle(), time.Now()
	speed := float64(dayLength) / float64(r.Duration)
	if err := inParallel(len(apps), len(apps), func(i int) error {
		for n, at := range plan[i] {
			if err := wait.For(ctx, time.Duration(float64(at)/speed)-time.Since(start)); err != nil {
				return err
			}
			s, err := apps[i].get(ctx)
			switch gap := app.Duration(idleFor(plan[i], n)); {
			case err != nil:
			case gap >= idle.Hibernate:
				err = apps[i].sleep(ctx, app.Hibernated)
			case gap >= idle.Pause:
				err = apps[i].sleep(ctx, app.Paused)
			}
			if err := r.record(ctx, dayGroup, cmp.Or(s.from, string(app.Running)), s, err); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	r.note("day: played in %.0f s; under the default idle policy its apps have a VM for %.1f%% of the day",
		time.Since(start).Seconds(), 100*shareWithVM(plan, time.Duration(idle.Hibernate)))
	return nil
}

func shareWithVM(plan [][]time.Duration, hibernateAfter time.Duration) float64 {
	var total time.Duration
	for _, times := range plan {
		for i := range times {
			total += min(idleFor(times, i), hibernateAfter)
		}
	}
	return total.Hours() / dayLength.Hours() / float64(len(plan))
}
