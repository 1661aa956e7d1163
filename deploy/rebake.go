package deploy

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"

	"torpor/app"
	"torpor/hibernate"
	"torpor/seeds"
)

// rebakeLater bakes the templates of an app's generation again, so that the apps created from
// now on need not boot as it had to. The app itself has memory of its own by then.
func (d *Deployer) rebakeLater(id string) {
	rec := d.Catalog.ByID(id)
	if rec == nil {
		return
	}
	stale := rec.Release.Generation
	d.mu.Lock()
	busy := d.rebaking[stale]
	d.rebaking[stale] = true
	d.mu.Unlock()
	if busy {
		return
	}
	d.background(func(ctx context.Context) {
		templates, err := d.Templates(ctx)
		for _, t := range templates {
			if t.Generation == stale {
				err = cmp.Or(err, d.rebake(ctx, t.Name, stale))
			}
		}
		if err != nil && ctx.Err() == nil {
			d.Log.Warn("a stale seed could not be baked again; its apps boot instead", "generation", stale, "error", err)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.rebaking, stale)
	})
}

func (d *Deployer) rebake(ctx context.Context, template, stale string) error {
	done, err := d.turns.take(ctx, templateRefs, newOutput(nil)) // one at a time: after an upgrade all are stale
	if err != nil {
		return err
	}
	defer done()
	c, _, err := readRef[current](ctx, d.Store, currentRef(template))
	if err != nil || c.Release.Generation != stale {
		return err
	}
	seed, err := d.Manager.ReadSeed(ctx, stale)
	if err != nil || seed.Disk == "" {
		return err
	}
	baked, bakedErr := d.Key.Open(seed.Env)
	wanted, err := d.Key.Open(c.Release.Env)
	if err := cmp.Or(bakedErr, err); err != nil {
		return err
	}
	// The release command is not run again, so what it wrote is taken from the seed's own
	// disks, unless those have seen other variables.
	disks := seed.Disk
	if seed.Config.Release != "" && maps.Equal(baked, wanted) {
		disks = stale
	}
	spec := scratchSpec(template, &seed.Config, newOutput(nil))
	if owner := d.Catalog.ByID(c.App); owner != nil && owner.Removed.IsZero() {
		spec.Allow = slices.Clone(owner.Allow)
	}
	for _, name := range seed.Config.RootFiles() {
		spec.Roots = append(spec.Roots, hibernate.Root{Name: name, Manifest: seeds.ID(disks), File: name, Size: seed.Config.Disk})
	}
	vm, err := d.Manager.Scratch(ctx, spec)
	if err != nil {
		return err
	}
	defer vm.Close()
	if err := vm.Start(ctx, template, c.Release, false); err != nil {
		return err
	}
	fresh, err := vm.PublishSeed(ctx, app.Seed{Config: seed.Config, Disk: seed.Disk, Env: c.Release.Env})
	if err != nil {
		return err
	}
	return updateRef(ctx, d.Store, currentRef(template), func(now *current) []seeds.ID {
		if now.Release.Generation != stale || !bytes.Equal(now.Release.Env, c.Release.Env) {
			return nil
		}
		now.Release.Generation = string(fresh)
		return now.needs()
	})
}
