package deploy

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"torpor/app"
	"torpor/hibernate"
	"torpor/seeds"
)

const templateRefs, currentSuffix = "templates/", "/CURRENT"

func currentRef(template string) string { return templateRefs + template + currentSuffix }

// current is what a template's CURRENT holds.
type current struct {
	// App is the ID of the app that was deployed under the template's name.
	App     string      `json:"app"`
	Origin  string      `json:"origin"`
	Release app.Release `json:"release"`
}

func (c *current) needs() []seeds.ID { return []seeds.ID{seeds.ID(c.Release.Generation)} }

// Template is a name from which apps can be created.
type Template struct {
	Name       string    `json:"name"`
	Generation string    `json:"generation"`
	Created    time.Time `json:"created"`
	Origin     string    `json:"origin"`
}

// publishTemplate points CURRENT at an app's release. Only a deploy claims the name; other
// changes follow if the template is the app's already.
func (d *Deployer) publishTemplate(ctx context.Context, rec *app.Record, claim bool) error {
	return updateRef(ctx, d.Store, currentRef(rec.Name), func(c *current) []seeds.ID {
		if c.App == rec.ID && c.Release.Number > rec.Release.Number || c.App != rec.ID && !claim {
			return nil
		}
		*c = current{rec.ID, rec.Origin, rec.Release}
		return c.needs()
	})
}

// dropTemplate lets go of the template of a removed app that can no longer be had back.
func (d *Deployer) dropTemplate(ctx context.Context, rec *app.Record) {
	done, err := d.turns.take(ctx, rec.Name, newOutput(nil))
	if err != nil {
		return
	}
	defer done()
	c, _, err := readRef[current](ctx, d.Store, currentRef(rec.Name))
	if err == nil && c.App == rec.ID {
		err = d.Store.DeleteRef(ctx, currentRef(rec.Name))
	}
	if err != nil && ctx.Err() == nil {
		d.Log.Warn("a removed app's template is kept", "template", rec.Name, "error", err)
	}
}

// Templates lists the templates by name.
func (d *Deployer) Templates(ctx context.Context) ([]Template, error) {
	refs, err := d.Store.Refs(ctx, templateRefs)
	if err != nil {
		return nil, err
	}
	templates := []Template{}
	for _, ref := range refs {
		c, version, err := readRef[current](ctx, d.Store, ref)
		if err != nil {
			return nil, err
		}
		if name, ok := strings.CutSuffix(ref[len(templateRefs):], currentSuffix); ok && version != "" {
			templates = append(templates, Template{name, c.Release.Generation, c.Release.Created, c.Origin})
		}
	}
	return templates, nil
}

// Create makes another app from a template's CURRENT seed, with its variables. Nothing boots,
// unless there are new volumes or a clean disk for a release command to prepare.
func (d *Deployer) Create(ctx context.Context, name, template string) (*app.Record, error) {
	if err := cmp.Or(app.CheckName(name), app.CheckName(template)); err != nil {
		return nil, err
	}
	c, version, err := readRef[current](ctx, d.Store, currentRef(template))
	if err != nil {
		return nil, err
	} else if version == "" {
		return nil, app.Mark(app.ErrNotFound, fmt.Errorf("there is no template named %q: `torpor seeds list` shows them, and `torpor deploy` makes one", template))
	}
	done, err := d.turns.take(ctx, name, newOutput(nil))
	if err != nil {
		return nil, err
	}
	defer done()

	rec, release := d.newRecord(name, c.Origin), c.Release
	release.Number, release.Created, release.Reason = 1, rec.Created, "created from "+template
	if original := d.Catalog.ByID(c.App); original != nil { // it has that app's variables and memory
		rec.Access = original.Access
	}
	if release.Config.Release != "" && (len(release.Config.AllVolumes()) > 0 || !d.Manager.IsBaked(ctx, release)) {
		err = d.withRecord(ctx, &target{record: rec}, func() error {
			return d.Manager.Switch(ctx, rec.ID, hibernate.Change{Release: release, RunRelease: true})
		})
	} else {
		rec.Release, rec.History = release, []app.ReleaseNote{release.ReleaseNote}
		err = d.Catalog.Create(ctx, rec)
	}
	if err != nil {
		return nil, err
	}
	return d.live(rec.ID)
}
