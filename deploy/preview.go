package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"torpor/app"
	"torpor/deploy/source"
)

// asPreview gives a target what a preview gets from its main app, which need not exist. That
// is none of its variables, domains or allowed addresses.
func (d *Deployer) asPreview(t *target, main *app.Record, req *source.Request, config *app.Config) error {
	old := t.record.Preview
	if t.exists && (old == nil || old.Of != req.Scope() || old.Ref != req.Preview) {
		return app.Mark(app.ErrExists, fmt.Errorf("this preview would be named %s, which is another app: remove that, or choose another ref", t.record.Name))
	}
	old, main = cmp.Or(old, &app.Preview{}), cmp.Or(main, &app.Record{})
	before, beforeErr := d.Key.Open(old.Inherited)
	now, err := d.Key.Open(main.PreviewEnv)
	if err := cmp.Or(beforeErr, err); err != nil {
		return err
	}
	// What it inherited follows the main app's changes, and what was set on it stays.
	maps.DeleteFunc(t.env, func(name, value string) bool {
		inherited, ok := before[name]
		return ok && inherited == value
	})
	t.env = merged(now, t.env)
	t.preview = &app.Preview{
		Of: req.Scope(), Ref: req.Preview, TTL: cmp.Or(req.TTL, old.TTL, app.PreviewTTL),
		Touched: time.Now(), Inherited: main.PreviewEnv,
	}
	if t.exists {
		return nil
	}

	// It is as closed as the main app from its first moment, and closed if it has copied data.
	t.record.Preview, t.record.Access = t.preview, main.Access
	if main.PreviewSource != "" && len(config.AllVolumes()) > 0 {
		if from := d.Catalog.ByID(main.PreviewSource); from == nil || !from.Removed.IsZero() {
			return invalid("the app whose volumes previews of %s start with was removed: name another source, or none", main.Name)
		}
		t.volumesFrom, t.record.Access.Private = main.PreviewSource, true
	}
	return nil
}
