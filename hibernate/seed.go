package hibernate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/seeds"
)

// ReadSeed returns what a generation says about itself.
func (m *Manager) ReadSeed(ctx context.Context, generation string) (seed app.Seed, err error) {
	manifest, err := m.Store.Manifest(ctx, seeds.ID(generation))
	if err == nil {
		err = json.Unmarshal(manifest.Meta, &seed)
	}
	if err != nil {
		return seed, fmt.Errorf("reading generation %.12s: %w", generation, err)
	}
	return seed, nil
}

// PutDisk stores an ext4 filesystem of dir's files, as the one file app.RootFile of a manifest.
func (m *Manager) PutDisk(ctx context.Context, dir string, size app.Size) (seeds.ID, error) {
	if err := m.NeedDisk(); err != nil {
		return "", err
	}
	id, err := m.root.PutDisk(ctx, dir, size)
	return id, explainFullDisk(err)
}

// seedImage describes an app that starts from a release's generation: with its memory if that
// was baked with the same variables, and otherwise with its clean disks.
func (m *Manager) seedImage(ctx context.Context, release app.Release) (*storage.Image, error) {
	seed, err := m.ReadSeed(ctx, release.Generation)
	if err != nil {
		return nil, err
	}
	baked, err := m.Key.Open(seed.Env)
	if err != nil {
		return nil, err
	}
	wanted, err := m.Key.Open(release.Env)
	if err != nil {
		return nil, err
	}
	img, from, names := storage.NewImage(release), seeds.ID(release.Generation), release.Config.RootFiles()
	if seed.Disk != "" && maps.Equal(baked, wanted) {
		img.MarkIn, names = from, append(names, app.MemoryFile)
	} else if seed.Disk != "" {
		from = seeds.ID(seed.Disk)
	}
	for _, name := range names {
		if img.Files[name], err = m.storedFile(ctx, from, name, 0); err != nil {
			return nil, err
		}
	}
	return img, nil
}

// IsBaked reports whether a release can start from its generation's memory.
func (m *Manager) IsBaked(ctx context.Context, release app.Release) bool {
	img, err := m.seedImage(ctx, release) // starting it meets the same error
	return err == nil && img.MarkIn != ""
}

// storedFile describes a file of a manifest, grown to a size if it is smaller.
func (m *Manager) storedFile(ctx context.Context, id seeds.ID, name string, atLeast app.Size) (storage.File, error) {
	manifest, err := m.Store.Manifest(ctx, id)
	if err != nil {
		return storage.File{}, err
	}
	size, ok := manifest.Size(name)
	if !ok {
		return storage.File{}, fmt.Errorf("manifest %.12s has no %s", id, name)
	}
	return storage.File{Size: max(size, storage.DiskSize(atLeast)), Base: id, BaseName: name}, nil
}
