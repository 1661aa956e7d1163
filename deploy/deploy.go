package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/hibernate"
	"torpor/runtime/network"
)

// target is the app that a deploy makes or changes.
type target struct {
	// record is as it stands, or as it will be created if exists is false.
	record *app.Record
	exists bool
	env    map[string]string
	// preview replaces the record's once the deploy has succeeded.
	preview     *app.Preview
	volumesFrom string
}

// Deploy makes the request's plan the live release of its app. If it fails, or ctx ends first,
// the app is as it was, and a new one does not exist.
func (d *Deployer) Deploy(ctx context.Context, req source.Request, progress io.Writer) (*app.Record, error) {
	if err := checkRequest(&req); err != nil {
		return nil, err
	}
	config, err := resolve(&req.Plan)
	if err != nil {
		return nil, err
	}
	out, name := newOutput(progress), req.AppName()
	done, err := d.turns.take(ctx, name, out)
	if err != nil {
		return nil, err
	}
	defer done()

	t, err := d.findTarget(&req, &config)
	if err != nil {
		return nil, err
	}
	if err := d.withRecord(ctx, t, func() error { return d.buildAndSwitch(ctx, &req, config, t, out) }); err != nil {
		return nil, err
	}
	return d.finish(context.WithoutCancel(ctx), t, req.Plan.Origin)
}

func (d *Deployer) buildAndSwitch(ctx context.Context, req *source.Request, config app.Config, t *target, out *output) error {
	b := d.newBuild(ctx, req, config, t, out)
	change := hibernate.Change{
		Release:     app.Release{ReleaseNote: app.ReleaseNote{Reason: "deploy"}, Config: b.config, Env: d.Key.Seal(t.env)},
		VolumesFrom: t.volumesFrom, Output: out,
	}
	// No seed's memory has seen the volumes or the kept files, so such an app must boot.
	change.RunRelease = len(config.AllVolumes()) > 0 || req.KeepData

	// The old version is woken and searched while the new one is built.
	group, both := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if change.Carry, err = d.dataToCarry(both, t, req, &config, out); err == nil {
			close(b.cleared)
		}
		return err
	})
	group.Go(func() error {
		generation, err := b.generation(both, change.Release.Env, !change.RunRelease)
		change.Release.Generation = string(generation)
		return err
	})
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return err
	}
	out.say("Switching %s to generation %.12s", b.name, change.Release.Generation)
	return d.Manager.Switch(ctx, t.record.ID, change)
}

func checkRequest(req *source.Request) error {
	err := cmp.Or(req.Plan.Validate(), app.CheckName(req.Scope()), app.CheckName(req.AppName()),
		app.CheckEnv(req.Env), app.CheckEnv(req.BuildArgs), app.CheckEnv(req.BuildSecrets))
	switch {
	case err != nil:
		return err
	case req.KeepData && req.DiscardData:
		return invalid("--keep-data and --discard-data exclude each other: give one")
	case req.TTL != 0 && req.Preview == "":
		return invalid("only previews expire: give --preview too, or leave out --ttl")
	case req.TTL < 0 || len(req.Preview) > 1024 || req.Plan.Origin == "" || len(req.Plan.Origin) > 4096:
		return invalid("the request's ttl, ref or origin is malformed")
	}
	return nil
}

func (d *Deployer) findTarget(req *source.Request, config *app.Config) (*target, error) {
	main := d.Catalog.ByName(req.Scope())
	if main != nil && main.Origin != req.Plan.Origin && !req.NameGiven {
		return nil, app.Mark(app.ErrExists, fmt.Errorf(
			"the app %s came from %s, and this is %s: give --name %[1]s if it is the one you mean, or --name with another name",
			main.Name, cmp.Or(main.Origin, "elsewhere"), req.Plan.Origin))
	}
	t := &target{record: d.Catalog.ByName(req.AppName())}
	if t.exists = t.record != nil; !t.exists {
		t.record = d.newRecord(req.AppName(), req.Plan.Origin)
	}
	for _, address := range req.Allow {
		if slices.Contains(t.record.Allow, address) {
			continue
		} else if t.exists {
			return nil, invalid("--allow is for a new app, and %s exists: run `torpor allow %[1]s %s`", t.record.Name, address)
		}
		t.record.Allow = append(t.record.Allow, address)
		if err := network.CheckAllow(t.record.Allow); err != nil {
			return nil, app.Mark(app.ErrInvalid, err)
		}
	}
	var err error
	if t.env, err = d.Key.Open(t.record.Release.Env); err != nil {
		return nil, err
	}
	if req.Preview != "" {
		err = d.asPreview(t, main, req, config)
	} else if p := t.record.Preview; p != nil {
		err = app.Mark(app.ErrExists, fmt.Errorf("%s is a preview of %s, and will expire: update it with --name %[2]s --preview %q, or choose another name", t.record.Name, p.Of, p.Ref))
	}
	t.env = merged(t.env, req.Env)
	return t, cmp.Or(err, app.CheckEnv(t.env))
}

func (d *Deployer) newRecord(name, origin string) *app.Record {
	return &app.Record{ID: app.NewID(), Name: name, Created: time.Now(), Origin: origin, Node: d.Node, Fence: 1}
}

func (d *Deployer) newBuild(ctx context.Context, req *source.Request, config app.Config, t *target, out *output) *build {
	b := &build{
		Deployer: d, out: out, name: t.record.Name, scope: req.Scope(), plan: &req.Plan, config: config, allow: t.record.Allow,
		installEnv: merged(config.Env, req.BuildArgs), secrets: req.BuildSecrets, cacheRef: mainRefs + req.Scope(),
		cleared: make(chan struct{}),
	}
	b.caches = append(b.caches, d.readCache(ctx, b.cacheRef))
	if req.Preview != "" {
		b.config.Env = merged(config.Env, config.Preview.Env)
		b.cacheRef = previewRefs + b.name
		b.caches = []map[string]disk{d.readCache(ctx, b.cacheRef), b.caches[0]}
	}
	b.stepEnv = merged(b.config.Env, req.BuildArgs)
	return b
}

// dataToCarry stops a deploy that would discard a database, unless it was told what to do.
func (d *Deployer) dataToCarry(ctx context.Context, t *target, req *source.Request, config *app.Config, out *output) ([]string, error) {
	if !t.exists || req.DiscardData || t.record.Release.Generation == "" {
		return nil, nil
	}
	files, err := d.Manager.DataFiles(ctx, t.record.ID)
	if err != nil && !req.KeepData && d.Manager.Status(t.record).State == app.Failed {
		out.say("Note: the old version does not start, so its disk was not searched for databases; `torpor checkpoints` has it for 7 days")
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("look for databases on the old root disk (--discard-data deploys without looking): %w", err)
	}
	if len(files) > 0 && !req.KeepData {
		return nil, invalid("%s keeps data outside any volume, which a deploy would discard:\n  %s\n"+
			"To keep it, add [[volumes]] with its directory as the path to torpor.toml, and deploy with --keep-data. To start afresh, deploy with --discard-data",
			t.record.Name, strings.Join(files[:min(len(files), 20)], "\n  "))
	}
	for _, file := range files {
		if inVolume(config.Volumes, file) {
			out.say("Moving %s into its volume", file)
		} else {
			out.say("Copying %s; it is in no volume, so the next deploy will ask again", file)
		}
	}
	return files, nil
}

// withRecord creates a new app for release to give its first release, and leaves no trace of it
// if that fails.
func (d *Deployer) withRecord(ctx context.Context, t *target, release func() error) error {
	if t.exists {
		return release()
	}
	ctx = context.WithoutCancel(ctx)
	if err := d.Catalog.Create(ctx, t.record); err != nil {
		return err
	}
	err := release()
	if err != nil {
		if err := errors.Join(d.Manager.Remove(ctx, t.record.ID), d.Catalog.Purge(ctx, t.record.ID)); err != nil {
			d.Log.Warn("an app whose first deploy failed stays until the next start", "app", t.record.Name, "error", err)
		}
	}
	return err
}

// finish records what follows from a release that is live.
func (d *Deployer) finish(ctx context.Context, t *target, origin string) (rec *app.Record, err error) {
	if rec = d.Catalog.ByID(t.record.ID); rec == nil || t.preview != nil || rec.Origin != origin {
		rec, err = d.Catalog.Update(ctx, t.record.ID, func(r *app.Record) error {
			r.Origin, r.Preview = origin, t.preview
			if r.Preview != nil {
				r.Preview.Touched = time.Now()
			}
			return nil
		})
	}
	if err == nil && t.preview == nil {
		err = d.publishTemplate(ctx, rec, true)
	}
	if err != nil {
		return nil, fmt.Errorf("the new release of %s is live, but could not be recorded in full; deploy again: %w", t.record.Name, err)
	}
	return rec, nil
}
