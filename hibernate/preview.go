package hibernate

import (
	"context"
	"time"

	"torpor/app"
)

func previewExpiry(e *entry, rec *app.Record) time.Time {
	return after(latest(rec.Preview.Touched, e.lastVisit.get()), rec.Preview.TTL)
}

// previewDue is when the preview expires, or sooner if a visit should be written down first.
func previewDue(_ *Manager, e *entry, rec *app.Record) time.Time {
	if rec.Preview == nil || !rec.Removed.IsZero() {
		return time.Time{}
	}
	if e.lastVisit.get().Sub(rec.Preview.Touched) > time.Duration(rec.Preview.TTL)/100 {
		return atOnce
	}
	return previewExpiry(e, rec)
}

func (m *Manager) expirePreview(ctx context.Context, e *entry) error {
	if inst := e.vm.Load(); inst != nil {
		if n, _ := inst.door.visitors(); n > 0 {
			e.lastVisit.set(time.Now())
		}
	}
	rec, err := m.Catalog.Update(ctx, e.id, func(r *app.Record) error {
		r.Preview.Touched = latest(r.Preview.Touched, e.lastVisit.get())
		return nil
	})
	if err != nil {
		return err
	}
	if expiry := previewExpiry(e, rec); expiry.IsZero() || expiry.After(time.Now()) {
		return nil
	}
	return m.remove(ctx, e.id, "the preview had no deploy or visit for "+rec.Preview.TTL.String())
}
