package loadtest

import (
	"context"
	"slices"
	"strings"

	"torpor/app"
	"torpor/internal/wait"
)

const (
	wakesGroup = "wakes"
	// A boot takes as long as dozens of wakes, so only one round in this many has one.
	roundsPerBoot = 5
)

// wakes takes the states in turn, so that a change in the machine's load touches all alike.
func (r *run) wakes(ctx context.Context, apps []subject) error {
	r.say("Timing %d rounds of wakes from %s", r.Wakes, strings.Join(r.States, ", "))
	s := apps[0]
	if _, err := s.get(ctx); err != nil {
		return err
	}
	for round := range r.Wakes {
		for _, from := range states() {
			if !slices.Contains(r.States, from) || from == app.FromBoot && round%roundsPerBoot != 0 {
				continue
			}
			if err := wait.For(ctx, settling); err != nil {
				return err
			}
			woken, err := s.wake(ctx, from)
			if err := r.record(ctx, wakesGroup, from, woken, err); err != nil {
				return err
			}
		}
	}
	return s.sleep(ctx, app.Hibernated)
}
