package deploy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"torpor/app"
	"torpor/deploy/rootfs"
)

// root is one root disk of a build: what it must hold, and the way there.
type root struct {
	name string
	// base is the image or the packages alone; listing has the template's files too.
	base, listing rootfs.Listing
	// want is the disk to be made, but for where it is.
	want disk

	start disk
	delta rootfs.Delta
}

// describeRoot models a root from its layers and, for the app's own, the template's files.
func (b *build) describeRoot(ctx context.Context, name string, packages []string) (*root, error) {
	layers, what, err := b.layers(ctx, name, packages)
	if err != nil {
		return nil, err
	}
	tree := rootfs.New(b.config.Disk)
	for _, layer := range layers {
		if err := tree.AddLayer(ctx, layer); err != nil {
			return nil, invalid("%s: %w", what, err)
		}
	}
	r := &root{name: name, want: disk{Key: digestOf(b.config.Disk)}}
	if r.base, err = tree.List(); err != nil {
		return nil, invalid("%s: %w", what, err)
	}
	r.listing = r.base
	if name == app.RootFile && b.config.Dockerfile == "" {
		owner, err := tree.Owner(b.config.User)
		if err != nil {
			return nil, invalid("%s: %w", what, err)
		}
		if err = tree.AddFiles(b.plan.Files, owner, b.blob); err == nil {
			r.listing, err = tree.List()
		}
		if err != nil {
			return nil, invalid("the template: %w", err)
		}
	}
	r.want.Listing = r.listing.Digest()
	return r, b.saveListing(r.want.Listing, r.listing)
}

func (b *build) layers(ctx context.Context, name string, packages []string) (files []string, what string, err error) {
	image, ok := b.plan.Images[name]
	if !ok {
		layer, err := baseLayer(ctx, packages, b.out)
		return []string{layer}, "the base", err
	}
	if missing := b.Missing(b.scope, image.Layers); len(missing) > 0 {
		return nil, "", invalid("the layer %.12s was not uploaded: deploy again", missing[0])
	}
	for _, digest := range image.Layers {
		files = append(files, b.blob(digest))
	}
	return files, "the image of " + strings.Replace(name, app.RootFile, "the app", 1), nil
}

// resume starts a root from a cached disk, if one was made the same way. With installs on it,
// any number of changed files is quicker than running them again.
func (b *build) resume(r *root, hasInstalls bool) bool {
	for _, slots := range b.caches {
		cached := slots[r.name]
		if cached.Key != r.want.Key {
			continue
		}
		var delta rootfs.Delta
		if cached.Listing != r.want.Listing {
			old, ok := b.loadListing(cached.Listing)
			if delta = r.listing.Since(old); !ok || !guestCanApply(delta) || !hasInstalls && !worthApplying(delta, r.listing) {
				continue
			}
		}
		r.start, r.delta = cached, delta
		return true
	}
	return false
}

// begin starts a root afresh. A few files go on top of the base's disk, which apps share; many
// are put in on the host, where that is several times quicker than in a guest.
func (b *build) begin(ctx context.Context, r *root) (err error) {
	delta := r.listing.Since(r.base)
	oneOff := r.name == app.RootFile && b.config.Dockerfile != ""
	if oneOff || !guestCanApply(delta) || !worthApplying(delta, r.listing) {
		r.start, err = b.makeDisk(ctx, r.listing)
		return err
	}
	ref := baseRefs + digestOf(r.base.Digest(), b.config.Disk)
	done, err := b.turns.take(ctx, ref, newOutput(nil))
	if err != nil {
		return err
	}
	defer done()
	base, cached := b.readCache(ctx, ref)[app.RootFile]
	if !cached {
		if base, err = b.makeDisk(ctx, r.base); err != nil {
			return err
		}
	}
	b.writeCache(ctx, ref, map[string]disk{app.RootFile: base})
	r.start, r.delta = base, delta
	return nil
}

func worthApplying(delta rootfs.Delta, whole rootfs.Listing) bool {
	const small, guestSlowdown = 16 * app.MiB, 8
	return delta.Write.Cost() <= max(small, whole.Cost()/guestSlowdown)
}

// guestCanApply is false if the delta touches what a running guest writes or mounts over.
func guestCanApply(delta rootfs.Delta) bool {
	hidden := func(name string) bool {
		top, _, _ := strings.Cut(name[1:], "/")
		return slices.Contains([]string{"dev", "proc", "sys", "run"}, top) ||
			slices.Contains([]string{"/etc", "/tmp", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}, name)
	}
	return !slices.ContainsFunc(delta.Remove, hidden) && !slices.ContainsFunc(delta.Write, func(i rootfs.Item) bool { return hidden(i.Path) })
}

func (b *build) makeDisk(ctx context.Context, listing rootfs.Listing) (made disk, err error) {
	if err := b.Manager.NeedDisk(); err != nil {
		return made, err
	}
	b.out.say("Making a disk of %d files", len(listing))
	private, err := os.MkdirTemp(b.tempDir(), "root-")
	if err != nil {
		return made, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(private)) }()
	dir := filepath.Join(private, "root")
	if err := listing.Unpack(ctx, dir); err != nil {
		return made, fmt.Errorf("unpack the files: %w", err)
	}
	id, err := b.Manager.PutDisk(ctx, dir, b.config.Disk)
	return disk{Manifest: id, File: app.RootFile}, err
}
