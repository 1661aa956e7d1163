package hibernate

import (
	"context"
	"fmt"
	"time"

	"github.com/robfig/cron/v3"

	"torpor/app"
)

// cronLimit ends a cron command that never does, so that its app can sleep again.
const cronLimit = 12 * time.Hour

// cronState is guarded by its entry's mu. Times that passed while the server was down are skipped.
type cronState struct {
	last    map[app.Cron]time.Time
	running map[app.Cron]bool
}

func (s *cronState) next(c app.Cron) time.Time {
	schedule, err := cron.ParseStandard(c.Schedule)
	if err != nil { // torpor.toml was validated
		return time.Time{}
	}
	if s.last[c].IsZero() {
		s.last[c] = time.Now()
	}
	return schedule.Next(s.last[c].UTC())
}

func cronDue(_ *Manager, e *entry, rec *app.Record) (due time.Time) {
	entries := rec.Release.Config.Cron
	if len(entries) == 0 || rec.CronOff || !rec.Removed.IsZero() {
		e.cron = nil
		return time.Time{}
	}
	if e.cron == nil {
		e.cron = &cronState{last: map[app.Cron]time.Time{}, running: map[app.Cron]bool{}}
	}
	for _, c := range entries {
		due = earliest(due, e.cron.next(c))
	}
	return due
}

// runCron starts the entries that are due, but for those whose last run has not ended.
func (m *Manager) runCron(ctx context.Context, e *entry) error {
	rec, err := m.mine(e.id)
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	state := e.cron
	if state == nil {
		return nil
	}
	for _, c := range rec.Release.Config.Cron {
		if due := state.next(c); due.IsZero() || due.After(time.Now()) {
			continue
		}
		if state.last[c] = time.Now(); state.running[c] {
			continue
		}
		state.running[c] = m.background(func() {
			m.cronCommand(ctx, e, c)
			e.mu.Lock()
			defer e.mu.Unlock()
			delete(state.running, c)
		})
	}
	return nil
}

func (m *Manager) cronCommand(ctx context.Context, e *entry, c app.Cron) {
	ctx, cancel := context.WithTimeout(ctx, cronLimit)
	defer cancel()
	out, outcome := &console{out: &e.log, label: "cron"}, "done"
	if err := m.inside(ctx, e.id, "cron "+c.Schedule, func(ctx context.Context, inst *instance) error {
		return inst.shell(ctx, "cron", c.Command, out)
	}); err != nil {
		outcome = err.Error()
	}
	out.flush()
	m.event(e.id, "cron", fmt.Sprintf("%s: %s", c.Command, outcome))
}
