package hibernate

import (
	"context"
	"time"

	"torpor/app"
)

// number makes a release the app's next.
func (o *owned) number(release app.Release, reason string) app.Release {
	release.Number, release.Created, release.Reason = o.rec.Release.Number+1, time.Now(), reason
	if o.e.ledger != nil {
		release.Number = max(release.Number, o.e.ledger.Live.Release.Number+1)
	}
	return release
}

// announce puts the live release in the app's record.
func (m *Manager) announce(ctx context.Context, id string, release app.Release) error {
	_, err := m.Catalog.Update(ctx, id, func(r *app.Record) error {
		if release.Number > r.Release.Number {
			r.Release, r.History = release, append(r.History, release.ReleaseNote)
			r.History = r.History[max(0, len(r.History)-keptReleases):]
		}
		return nil
	})
	return err
}

// announceDue finds a record that lags behind its ledger, as after a deploy that lost Redis at
// its end. A change of variables would start from that record, and bring the old code back.
func announceDue(_ *Manager, e *entry, rec *app.Record) time.Time {
	if e.sum.release > rec.Release.Number {
		return atOnce
	}
	return time.Time{}
}

func (m *Manager) announceLive(ctx context.Context, e *entry) error {
	l, err := m.readLedger(ctx, e.id)
	if err != nil || l == nil {
		return err
	}
	return m.announce(ctx, e.id, l.Live.Release)
}
