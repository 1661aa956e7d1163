package hibernate

import (
	"context"
	"errors"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/failpoint"
)

// Fork makes a new app of a copy of an app's memory, disks and volumes. The copy is as private
// as the original, has none of its domains, ports or allowed addresses, and its cron entries are off.
func (m *Manager) Fork(ctx context.Context, id, name string) (*app.Record, error) {
	parent, err := m.mine(id)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(app.CheckName(name), m.NeedDisk()); err != nil {
		return nil, err
	}
	// Without a release the record only holds the name, and is purged after a crash.
	child := &app.Record{
		ID: app.NewID(), Name: name, Created: time.Now(), Origin: parent.Origin,
		Node: m.Node, Fence: 1, Changed: m.Clustered, Access: parent.Access, CronOff: true,
	}
	if err := m.Catalog.Create(ctx, child); err != nil {
		return nil, err
	}
	err = m.own(ctx, child.ID, func(ctx context.Context, o *owned) error {
		img, err := m.copyOf(ctx, id, o.dir)
		if err != nil {
			return err
		}
		img.Release = o.number(img.Release, "fork of "+parent.Name)
		if err := o.dir.Protect(ctx, img); err != nil { // so far only the parent keeps its bases
			return explainFullDisk(err)
		}
		if err := o.dir.Commit(&storage.Ledger{Fence: child.Fence, Live: img}); err != nil {
			return err
		}
		failpoint.Reach(failpoint.ForkCommitted)
		return m.announce(ctx, child.ID, img.Release)
	})
	if err != nil {
		return nil, errors.Join(err, m.root.App(child.ID).Purge(ctx), m.Catalog.Purge(context.WithoutCancel(ctx), child.ID))
	}
	m.event(id, "fork", "copied to "+name)
	m.event(child.ID, "fork", "copied from "+parent.Name)
	return m.mine(child.ID)
}

// copyOf copies an app's live image into dst. Of another node's app, it takes the newest in the store.
func (m *Manager) copyOf(ctx context.Context, id string, dst storage.Dir) (img *storage.Image, err error) {
	err = m.own(ctx, id, func(ctx context.Context, o *owned) error {
		c, err := o.capture(ctx, dst, false)
		if err == nil {
			img = c.Image
		}
		return err
	})
	if !errors.Is(err, app.ErrMoved) {
		return img, err
	}
	l, err := m.root.App(id).Fetch(ctx)
	if err == nil && l == nil {
		err = errors.New("the app to copy is on another node, and has nothing in the store yet: `torpor checkpoint` it")
	}
	if err != nil {
		return nil, err
	}
	return l.Live, nil
}
