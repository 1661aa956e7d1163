package hibernate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/runtime/guest"
	"torpor/seeds"
)

// ScratchSpec describes a VM that is no app.
type ScratchSpec struct {
	Name      string
	Memory    app.Size
	CPUs      int
	HugePages bool
	Roots     []Root
	Allow     []netip.AddrPort
	Output    io.Writer
}

// Root is a root disk that starts as a file of a manifest, grown to Size.
type Root struct {
	Name     string
	Manifest seeds.ID
	File     string
	Size     app.Size
}

// Scratch is a VM in which a template is built or baked.
type Scratch struct {
	m       *Manager
	launch  launch
	inst    *instance
	uploads sync.WaitGroup
	// upload is of the disks, earlier; the seed is built on it.
	uploaded *storage.Image
	upload   *storage.Upload
}

// Scratch boots a VM and mounts its roots.
func (m *Manager) Scratch(ctx context.Context, spec ScratchSpec) (*Scratch, error) {
	if err := m.NeedDisk(); err != nil {
		return nil, err
	}
	img := storage.NewImage(app.Release{Config: app.Config{Memory: spec.Memory, CPUs: spec.CPUs, HugePages: spec.HugePages}})
	l := launch{name: spec.Name, dir: m.root.Scratch(app.NewID()), image: img, allow: spec.Allow, log: io.Discard, output: spec.Output}
	if rec := m.Catalog.ByName(spec.Name); rec != nil {
		l.log = &m.entry(rec.ID).log // an app that starts from the seed will not print its start again
	}
	if l.output == nil {
		l.output = io.Discard
	}
	for _, root := range spec.Roots {
		f, err := m.storedFile(ctx, root.Manifest, root.File, root.Size)
		if err != nil {
			return nil, err
		}
		img.Files[root.Name], l.roots = f, append(l.roots, root.Name)
	}
	return m.bootScratch(ctx, l)
}

func (m *Manager) bootScratch(ctx context.Context, l launch) (*Scratch, error) {
	l.quickly = true
	inst, err := m.boot(ctx, l)
	if err != nil {
		return nil, errors.Join(explainFullDisk(err), l.dir.Remove())
	}
	return &Scratch{m: m, launch: l, inst: inst}, nil
}

// Guest is the VM's init.
func (s *Scratch) Guest() *guest.Client { return s.inst.vm.Guest() }

// Close deletes the VM and its files.
func (s *Scratch) Close() {
	s.inst.close()
	s.uploads.Wait()
	_ = s.launch.dir.Remove() // otherwise the next start-up does
}

// PublishDisks stores the disks as they are now. The VM runs on while wait waits for the manifest.
func (s *Scratch) PublishDisks(ctx context.Context, meta []byte) (wait func() (seeds.ID, error), err error) {
	img, err := s.copyDisks(ctx)
	if err != nil {
		return nil, explainFullDisk(err)
	}
	s.uploads.Wait()
	var up *storage.Upload
	var failure error
	s.uploads.Go(func() {
		if up, failure = s.launch.dir.Put(ctx, img, meta); failure == nil {
			s.uploaded, s.upload = img, up
		}
	})
	return func() (seeds.ID, error) {
		if s.uploads.Wait(); failure != nil {
			return "", explainFullDisk(failure)
		}
		return up.Manifest, nil
	}, nil
}

func (s *Scratch) copyDisks(ctx context.Context) (*storage.Image, error) {
	if err := s.Guest().Sync(ctx, true); err != nil {
		return nil, err
	}
	// The guest is stopped only so that no write is half done.
	if err := s.inst.vm.Pause(ctx); err != nil {
		return nil, err
	}
	sealed, err := s.inst.files.SealDisks()
	s.inst.thaw()
	if err != nil {
		return nil, err
	}
	defer sealed.Release()
	img, err := sealed.Link(s.launch.dir, s.inst.files.NewMark())
	if err != nil {
		return nil, err
	}
	return img, s.launch.dir.Keep(img, func(string) bool { return true })
}

// Start runs a release as the app of that name, and warms it up.
func (s *Scratch) Start(ctx context.Context, name string, release app.Release, runRelease bool) error {
	s.inst.name, s.inst.release, s.launch.image.Release = name, release, release
	s.launch.name, s.launch.runRelease = name, runRelease
	if err := s.inst.startApp(ctx, s.launch); err != nil {
		return err
	}
	ctx, cancel := s.inst.healthTimeout(ctx)
	defer cancel()
	for _, path := range release.Config.Warmup {
		if _, err := s.inst.get(ctx, path); err != nil {
			return fmt.Errorf("the warm-up request for %s failed: %w", path, err)
		}
	}
	return s.Guest().Check(ctx)
}

// PublishSeed stores the started app's memory and disks as a generation. The VM ends.
func (s *Scratch) PublishSeed(ctx context.Context, seed app.Seed) (seeds.ID, error) {
	meta, err := json.Marshal(seed)
	if err != nil {
		return "", err
	}
	dir, img := s.launch.dir, s.launch.image
	mark, err := s.inst.rest(ctx, true)
	if s.inst.close(); err != nil {
		return "", explainFullDisk(err)
	}
	if hot := s.rehearse(ctx); hot != nil {
		mark.Snapshot.Hot = hot.Snapshot.Hot
		if err := dir.WriteMark(img, mark); err != nil {
			return "", err
		}
	}
	if s.uploads.Wait(); s.upload != nil {
		img.BuildOn(s.uploaded, s.upload)
	}
	up, err := dir.Put(ctx, img, meta, seeds.ID(seed.Disk))
	if err != nil {
		return "", explainFullDisk(err)
	}
	return up.Manifest, nil
}

// rehearsalPatience bounds what a slow first request adds to a deploy.
const rehearsalPatience = 3 * time.Second

// rehearse wakes a throwaway copy and sends it one request, to learn which memory a wake
// touches. It returns nil if that fails: the seed is only slower to stream.
func (s *Scratch) rehearse(ctx context.Context) *storage.Mark {
	l := s.launch
	l.log, l.allow = io.Discard, nil
	var err error
	if l.image, err = l.dir.Clone(ctx, l.image, l.dir); err != nil {
		return nil
	}
	l.image.Release.Config.Hooks = app.Hooks{}
	inst, err := s.m.restore(ctx, l, startStopwatch())
	if err != nil {
		return nil
	}
	defer inst.close()
	request, cancel := context.WithTimeout(ctx, rehearsalPatience)
	defer cancel()
	_, _ = inst.get(request, "/") // any answer, or none, has touched what a request does
	inst.vm.Served()
	mark, err := inst.freeze(ctx)
	if err != nil {
		return nil
	}
	return mark
}
