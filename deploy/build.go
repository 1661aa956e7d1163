package deploy

import (
	"context"
	"encoding/json"
	"maps"
	"net/netip"
	"os"
	"slices"

	"torpor/app"
	"torpor/deploy/rootfs"
	"torpor/deploy/source"
	"torpor/hibernate"
	"torpor/seeds"
)

// build makes one generation. It changes nothing but caches.
type build struct {
	*Deployer
	out         *output
	name, scope string
	plan        *source.Plan
	config      app.Config
	allow       []netip.AddrPort
	// installEnv and stepEnv differ by a preview's overrides, so that it can use the main app's installs.
	installEnv, stepEnv map[string]string
	secrets             map[string]string
	// cleared is closed once nothing forbids the deploy. The release command waits for that.
	cleared chan struct{}

	// cacheRef is the only cache that is written. caches has its slots, then a preview's main app's.
	cacheRef string
	caches   []map[string]disk
	slots    map[string]disk

	roots           []*root // the app's first
	installs, steps []string
	builtKey        string
	built           bool // the app's root has been through the steps
}

func (b *build) blob(digest string) string { return b.path(b.scope, digest) }

// generation returns a generation, with memory if bake is set.
func (b *build) generation(ctx context.Context, env app.Sealed, bake bool) (seeds.ID, error) {
	if err := b.prepare(ctx); err != nil {
		return "", err
	}
	defer func() { b.writeCache(context.WithoutCancel(ctx), b.cacheRef, b.slots) }()
	if len(b.installs)+len(b.steps) > 0 {
		if err := b.runSteps(ctx); err != nil {
			return "", err
		}
	}
	changed := b.changed()
	if !changed && !bake {
		return b.assemble(ctx)
	}
	// With no step to run, one VM both takes the changed files and becomes the seed.
	vm, err := b.boot(ctx, b.config.Memory)
	if err != nil {
		return "", err
	}
	defer vm.Close()
	clean := func() (seeds.ID, error) { return b.assemble(ctx) }
	if changed {
		if clean, err = b.publish(ctx, vm); err != nil {
			return "", err
		}
	}
	if !bake {
		return clean()
	}
	if b.config.Release != "" {
		select {
		case <-b.cleared:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	b.out.say("Starting %s", b.name)
	started := vm.Start(ctx, b.name, app.Release{Config: b.config, Env: env}, true)
	disks, err := clean() // also after a failure, since the next try can start from it
	if started != nil {
		return "", started
	} else if err != nil {
		return "", err
	}
	b.out.say("Saving the seed")
	return vm.PublishSeed(ctx, app.Seed{Config: b.config, Disk: string(disks), Env: env})
}

// prepare finds the nearest disk for each root, and leaves in installs and steps what must run.
func (b *build) prepare(ctx context.Context) error {
	own, err := b.describeRoot(ctx, app.RootFile, b.config.Packages)
	if err != nil {
		return err
	}
	b.roots, b.slots = []*root{own}, map[string]disk{}
	for _, s := range b.config.Services {
		if s.File() == app.RootFile {
			continue
		}
		r, err := b.describeRoot(ctx, s.File(), s.Packages)
		if err == nil && !b.resume(r, false) {
			err = b.begin(ctx, r)
		}
		if err != nil {
			return err
		}
		b.roots = append(b.roots, r)
	}

	var inputs []source.File
	b.installs, b.steps, inputs = splitSteps(b.config.Build, b.plan.Files, b.readManifest)
	if len(b.installs) > 0 {
		own.want.Key = digestOf(own.want.Key, own.base.Digest(), b.installs, inputs, b.installEnv, b.config.User, b.config.Workdir)
	}
	b.builtKey = digestOf(own.want, b.steps, b.stepEnv, b.config.User, b.config.Workdir)
	for _, slots := range b.caches {
		if built := slots[builtSlot]; len(b.steps) > 0 && built.Key == b.builtKey {
			b.sayCached(slices.Concat(b.installs, b.steps))
			maps.Copy(b.slots, slots)
			own.start, b.installs, b.steps, b.built = built, nil, nil, true
			b.remember()
			return nil
		}
	}
	// Until this build has something better, a failure must not cost the installs that are cached.
	maps.Copy(b.slots, b.caches[0])
	if b.resume(own, len(b.installs) > 0) {
		b.sayCached(b.installs)
		b.installs = nil
	} else if err := b.begin(ctx, own); err != nil {
		return err
	}
	b.remember()
	return nil
}

func (b *build) sayCached(steps []string) {
	for _, step := range steps {
		b.out.say("Cached: %s", step)
	}
}

// readManifest returns nil for a file that is missing or too large to be one.
func (b *build) readManifest(f source.File) []byte {
	if info, err := os.Stat(b.blob(f.SHA256)); err != nil || info.Size() > int64(4*app.MiB) {
		return nil
	}
	data, _ := os.ReadFile(b.blob(f.SHA256))
	return data
}

// remember notes the disks that another build could start from, and forgets those of no use.
func (b *build) remember() {
	maps.DeleteFunc(b.slots, func(slot string, cached disk) bool {
		return !slices.Contains(b.config.RootFiles(), slot) && cached.Key != b.builtKey
	})
	for i, r := range b.roots {
		switch {
		case !r.delta.Empty() || i == 0 && len(b.installs) > 0:
		case i == 0 && b.built:
			b.slots[builtSlot] = disk{Manifest: r.start.Manifest, File: r.start.File, Key: b.builtKey}
		default:
			b.slots[r.name] = disk{r.start.Manifest, r.start.File, r.want.Listing, r.want.Key}
		}
	}
}

func (b *build) changed() bool {
	return slices.ContainsFunc(b.roots, func(r *root) bool { return !r.delta.Empty() })
}

// meta makes a manifest of clean disks a generation in its own right.
func (b *build) meta() []byte {
	data, _ := json.Marshal(app.Seed{Config: b.config}) // cannot fail for this type
	return data
}

// assemble makes one manifest of the roots' disks, without reading them.
func (b *build) assemble(ctx context.Context) (seeds.ID, error) {
	image := seeds.Image{Meta: b.meta()}
	for _, r := range b.roots {
		image.Files = append(image.Files, seeds.Source{Name: r.name, Size: int64(b.config.Disk), Base: r.start.Manifest, BaseName: r.start.File})
	}
	id, _, err := b.Store.Put(ctx, image)
	return id, err
}

// publish takes the VM's disks as they are now, files and installs included. The VM runs on,
// and wait returns once they are in the store and have become the roots' starts.
func (b *build) publish(ctx context.Context, vm *hibernate.Scratch) (wait func() (seeds.ID, error), err error) {
	stored, err := vm.PublishDisks(ctx, b.meta())
	if err != nil {
		return nil, err
	}
	return func() (seeds.ID, error) {
		id, err := stored()
		if err != nil {
			return "", err
		}
		for _, r := range b.roots {
			r.start, r.delta = disk{Manifest: id, File: r.name}, rootfs.Delta{}
		}
		b.installs = nil
		b.remember()
		return id, nil
	}, nil
}
