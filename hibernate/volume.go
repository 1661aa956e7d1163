package hibernate

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"torpor/app"
	"torpor/hibernate/storage"
)

// addVolumes gives an image the volumes that its release names and it lacks, and grows those
// that it wants larger. None is ever shrunk.
func (m *Manager) addVolumes(ctx context.Context, img *storage.Image) error {
	for _, v := range img.Release.Config.AllVolumes() {
		f, ok := img.Files[v.File()]
		if !ok {
			var err error
			if f, err = m.emptyDisk(ctx, v.Size); err != nil {
				return err
			}
		}
		f.Size = max(f.Size, storage.DiskSize(v.Size))
		img.Files[v.File()] = f
	}
	return nil
}

func (m *Manager) emptyDisk(ctx context.Context, size app.Size) (storage.File, error) {
	id, err := m.PutDisk(ctx, "", size)
	if err != nil {
		return storage.File{}, err
	}
	return m.storedFile(ctx, id, app.RootFile, 0)
}

// Volumes lists an app's volumes, also those that its release no longer mounts.
func (m *Manager) Volumes(ctx context.Context, id string) ([]app.VolumeStatus, error) {
	rec, err := m.mine(id)
	if err != nil {
		return nil, err
	}
	volumes := map[string]app.VolumeStatus{}
	for _, v := range rec.Release.Config.AllVolumes() {
		volumes[v.Name] = app.VolumeStatus(v)
	}
	l, err := m.readLedger(ctx, id)
	if l != nil {
		for file, f := range l.Live.Files {
			if name, ok := strings.CutPrefix(file, app.Volume{}.File()); ok {
				volumes[name] = app.VolumeStatus{Name: name, Path: volumes[name].Path, Size: app.Size(f.Size)}
			}
		}
	}
	list := []app.VolumeStatus{}
	for _, name := range slices.Sorted(maps.Keys(volumes)) {
		list = append(list, volumes[name])
	}
	return list, err
}

func (m *Manager) findVolume(ctx context.Context, id, name string) (app.Volume, error) {
	list, err := m.Volumes(ctx, id)
	if err != nil {
		return app.Volume{}, err
	}
	if i := slices.IndexFunc(list, func(v app.VolumeStatus) bool { return v.Name == name }); i >= 0 {
		return app.Volume(list[i]), nil
	}
	return app.Volume{}, app.Mark(app.ErrNotFound, fmt.Errorf("the app has no volume named %q: `torpor volume list` shows them", name))
}

// changeVolume boots the app again, on the same disks but for what edit does to the new image
// beforehand. The volume is inherited only if keep is set. What it was becomes a checkpoint.
func (m *Manager) changeVolume(ctx context.Context, id string, v app.Volume, why string, keep bool, edit func(*storage.Image)) error {
	if err := m.NeedDisk(); err != nil {
		return err
	}
	return m.own(ctx, id, func(ctx context.Context, o *owned) error {
		l, err := o.ledger(ctx)
		if err != nil {
			return err
		}
		next := storage.NewImage(l.Live.Release)
		launch := o.launch(next)
		launch.inherited = func() { edit(next) }
		return o.succeed(ctx, launch, "before "+why, nil, func(name string) bool { return keep || name != v.File() })
	})
}

// GrowVolume makes a volume larger.
func (m *Manager) GrowVolume(ctx context.Context, id, name string, size app.Size) error {
	v, err := m.findVolume(ctx, id, name)
	if err != nil {
		return err
	}
	if size < v.Size || size > app.MaxDiskSize {
		return app.Mark(app.ErrInvalid, fmt.Errorf("volume %s has %s: it can grow up to %s, and cannot shrink", name, v.Size, app.MaxDiskSize))
	}
	return m.changeVolume(ctx, id, v, "growing volume "+name, true, func(img *storage.Image) {
		f := img.Files[v.File()]
		f.Size = storage.DiskSize(size)
		img.Files[v.File()] = f
	})
}

// RemoveVolume deletes a volume that the live release does not mount.
func (m *Manager) RemoveVolume(ctx context.Context, id, name string) error {
	v, err := m.findVolume(ctx, id, name)
	if err != nil {
		return err
	}
	if v.Path != "" {
		return app.Mark(app.ErrInvalid, fmt.Errorf("volume %s is mounted at %s: take it out of torpor.toml and deploy first", name, v.Path))
	}
	return m.changeVolume(ctx, id, v, "removing volume "+name, false, func(*storage.Image) {})
}

// A volume's filesystem is users' data, so only a guest ever reads it. It is mounted here.
const volumeMount = "/volume"

// mountVolume boots a VM that has only img's copy of v, on an empty root.
func (m *Manager) mountVolume(ctx context.Context, dir storage.Dir, img *storage.Image, v app.Volume) (*Scratch, error) {
	v.Path = volumeMount
	img.Release = app.Release{Config: app.Config{Memory: 256 * app.MiB, CPUs: 1, Volumes: []app.Volume{v}}}
	err := dir.Keep(img, func(name string) bool { return name == v.File() })
	if err == nil {
		img.Files[app.RootFile], err = m.emptyDisk(ctx, 16*app.MiB)
	}
	if err == nil {
		err = m.addVolumes(ctx, img)
	}
	if err != nil {
		return nil, errors.Join(err, dir.Remove())
	}
	return m.bootScratch(ctx, launch{name: "volume", dir: dir, image: img, log: io.Discard})
}

// ExportVolume writes a volume's files, from one instant, as a tar archive. The app runs on.
func (m *Manager) ExportVolume(ctx context.Context, id, name string, w io.Writer) error {
	v, err := m.findVolume(ctx, id, name)
	if err != nil {
		return err
	}
	dir := m.root.Scratch(app.NewID())
	img, err := m.copyOf(ctx, id, dir)
	if err != nil {
		return errors.Join(err, dir.Remove())
	}
	s, err := m.mountVolume(ctx, dir, img, v)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Guest().ArchiveDir(ctx, app.RootFile, volumeMount, w)
}

// ImportVolume replaces a volume's files with those of a tar archive. The app runs on until all
// of it has been read, and then boots on the new volume.
func (m *Manager) ImportVolume(ctx context.Context, id, name string, r io.Reader) error {
	v, err := m.findVolume(ctx, id, name)
	if err != nil {
		return err
	}
	archive := bufio.NewReader(r)
	if _, err := archive.Peek(512); err != nil { // such as the output of a tar command that failed
		return app.Mark(app.ErrInvalid, errors.New("the input is too short to be a tar archive"))
	}
	s, err := m.mountVolume(ctx, m.root.Scratch(app.NewID()), storage.NewImage(app.Release{}), v)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.Guest().Extract(ctx, app.RootFile, volumeMount, archive); err != nil {
		return app.Mark(app.ErrInvalid, fmt.Errorf("unpacking the tar archive: %w", err))
	}
	wait, err := s.PublishDisks(ctx, nil)
	if err != nil {
		return err
	}
	s.inst.close()
	manifest, err := wait()
	if err != nil {
		return err
	}
	f, err := m.storedFile(ctx, manifest, v.File(), 0)
	if err != nil {
		return err
	}
	return m.changeVolume(ctx, id, v, "importing volume "+name, false, func(img *storage.Image) { img.Files[v.File()] = f })
}
