package hibernate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"torpor/app"
)

// Remove frees an app's name and stops it. Its data is kept for app.Retention.
func (m *Manager) Remove(ctx context.Context, id string) error {
	return m.remove(ctx, id, "by command")
}

func (m *Manager) remove(ctx context.Context, id, why string) error {
	if _, err := m.Catalog.Update(ctx, id, func(r *app.Record) error {
		r.Removed = time.Now()
		return nil
	}); err != nil {
		return err
	}
	m.event(id, "removed", why)
	err := m.own(context.WithoutCancel(ctx), id, func(ctx context.Context, o *owned) error {
		o.endRetiring()
		_ = o.hibernateOrKill(ctx, time.Second) // its disks are kept even if its memory is not
		return nil
	})
	if errors.Is(err, app.ErrMoved) {
		return nil // its node is away, and finds it removed on its return
	}
	return err
}

// Undelete brings a removed app back, under its old name or another.
func (m *Manager) Undelete(ctx context.Context, id, name string) error {
	return m.own(ctx, id, func(ctx context.Context, o *owned) error {
		name = cmp.Or(name, o.rec.Name)
		if err := app.CheckName(name); err != nil {
			return err
		}
		_, err := m.Catalog.Update(ctx, id, func(r *app.Record) error {
			if r.Name, r.Removed = name, (time.Time{}); r.Preview != nil {
				r.Preview.Touched = time.Now()
			}
			return nil
		})
		return err
	})
}

func purgeDue(_ *Manager, _ *entry, rec *app.Record) time.Time {
	if rec.Removed.IsZero() {
		return time.Time{}
	}
	return rec.Removed.Add(app.Retention)
}

func (m *Manager) purge(ctx context.Context, e *entry) error {
	return m.ownCheckpoints(ctx, e.id, func(ctx context.Context, o *owned) error {
		if o.rec.Removed.IsZero() {
			return nil
		}
		o.drop()
		if err := o.dir.Purge(ctx); err != nil {
			return err
		}
		return m.Catalog.Purge(ctx, e.id)
	})
}
