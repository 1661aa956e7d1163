package hibernate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/failpoint"
)

// keptReleases is how many releases can be rolled back to.
const keptReleases = 20

// Change is a release, and how to get there.
type Change struct {
	Release    app.Release
	KeepRoot   bool     // boot the app's own root disks, not the generation's
	RunRelease bool     // run the release command, if the app boots
	Carry      []string // files to copy from the old root disk to the same paths
	// VolumesFrom is the app whose volumes a first release starts with a copy of.
	VolumesFrom string
	Output      io.Writer
}

// Switch makes a release live, with no failed request. If it fails, nothing has changed.
func (m *Manager) Switch(ctx context.Context, id string, change Change) error {
	rec, err := m.mine(id)
	if err != nil {
		return err
	}
	if err := errors.Join(m.NeedDisk(), m.Catalog.Ping(ctx)); err != nil {
		return err
	}
	ctx, cancel := m.within(ctx)
	defer cancel()
	next, err := m.seedImage(ctx, change.Release)
	if err != nil {
		return err
	}
	next.Deployed = time.Time{} // until it is live
	l := m.launch(rec, next)
	l.runRelease, l.output = change.RunRelease, change.Output
	if l.output == nil {
		l.output = io.Discard
	}
	why := "before " + change.Release.Reason

	if rec.Release.Generation == "" {
		if change.VolumesFrom != "" {
			source, err := m.copyOf(ctx, change.VolumesFrom, l.dir)
			if err != nil {
				return err
			}
			if err := inherit(l.dir, next, source, storage.IsVolume); err != nil {
				return err
			}
		}
	} else if exclusive, err := m.needsOldFiles(ctx, id, change); err != nil {
		return err
	} else if exclusive {
		return m.own(ctx, id, func(ctx context.Context, o *owned) error {
			next.Release = o.number(next.Release, change.Release.Reason)
			return o.succeed(ctx, l, why, change.Carry, func(name string) bool { return change.KeepRoot || storage.IsVolume(name) })
		})
	}

	// The two share nothing, so the old one serves until the new one is ready.
	return m.try(ctx, l, func(inst *instance) error {
		return m.own(ctx, id, func(ctx context.Context, o *owned) error {
			next.Release = o.number(next.Release, change.Release.Reason)
			return o.promote(ctx, inst, why)
		})
	})
}

func (m *Manager) needsOldFiles(ctx context.Context, id string, change Change) (bool, error) {
	if change.KeepRoot || len(change.Carry) > 0 || len(change.Release.Config.AllVolumes()) > 0 {
		return true, nil
	}
	l, err := m.readLedger(ctx, id)
	return l != nil && l.Live.HasVolumes(), err
}

// inherit gives next those files of source that pass. source is a copy, which is used up.
func inherit(dir storage.Dir, next, source *storage.Image, pass func(name string) bool) error {
	if err := dir.Keep(source, pass); err != nil {
		return err
	}
	if _, root := source.Files[app.RootFile]; root {
		next.Deployed = source.Deployed
	}
	next.ID, next.MarkIn = source.ID, ""
	delete(next.Files, app.MemoryFile)
	maps.Copy(next.Files, source.Files)
	return nil
}

// try starts an image that is in no ledger, checks its health, and promotes it. Unless it has
// then become the app, it is deleted.
func (m *Manager) try(ctx context.Context, l launch, promote func(*instance) error) error {
	var inst *instance
	clock := startStopwatch()
	l.quickly = true
	err := m.addVolumes(ctx, l.image)
	if err == nil {
		inst, err = m.run(ctx, l, clock)
	}
	if err == nil && clock.From != app.FromBoot {
		err = inst.awaitHealth(ctx)
	}
	if err == nil {
		if err = promote(inst); err == nil || m.entry(l.id).vm.Load() == inst {
			return err
		}
	}
	if inst != nil {
		inst.close()
	}
	return errors.Join(err, l.dir.Discard(l.image))
}

// succeed starts l on those of the live image's disks that pass. Each has one writer, so visits
// wait while the old VM exits and the new one boots. After a failure the app is as it was.
func (o *owned) succeed(ctx context.Context, l launch, why string, carry []string, pass func(name string) bool) error {
	o.reap()
	if o.e.vm.Load() != nil || len(carry) > 0 || o.e.summary().restorable && o.e.summary().exists {
		// An app that cannot run is no obstacle to replacing it.
		if _, err := o.wake(ctx, "a deploy", startStopwatch()); err != nil && len(carry) > 0 {
			return err
		}
	}
	old := o.e.vm.Load()
	if old != nil {
		old.drain(ctx, drainPatience)
		defer old.reopen() // in case it is still there
		if ctx.Err() != nil {
			return ctx.Err()
		}
		old.door.cut()
	}
	saved, err := o.checkpoint(ctx, storage.Replaced, why)
	if err != nil {
		return err
	}
	if err = o.handDown(ctx, &l, carry, pass); err == nil {
		err = o.replace(ctx, l, "")
	}
	if err == nil || o.e.ledger.Live == l.image {
		return err
	}
	o.drop()
	return errors.Join(err, o.rewind(saved, old != nil))
}

// handDown stops the old VM, and gives the new image what it takes from the old.
func (o *owned) handDown(ctx context.Context, l *launch, carry []string, pass func(name string) bool) error {
	if old := o.e.vm.Load(); old != nil {
		// If it does not exit in good order, its disks are as after a power cut.
		_ = old.shutDown(ctx)
		if len(carry) > 0 {
			files, err := o.m.root.TempFile()
			if err != nil {
				return err
			}
			context.AfterFunc(ctx, func() { files.Close() })
			bounded := &boundedWriter{w: files, left: old.opened.Files[app.RootFile].Size}
			if err := old.vm.Guest().Archive(ctx, app.RootFile, carry, bounded); err != nil {
				return fmt.Errorf("copying the files to keep: %w", err)
			}
			l.image.Deployed = old.opened.Deployed // so that they still count as changed since
			l.mounted = func(ctx context.Context, inst *instance) error {
				return inst.vm.Guest().Extract(ctx, app.RootFile, "/", io.NewSectionReader(files, 0, 1<<62))
			}
		}
		o.drop()
	}
	failpoint.Reach(failpoint.ReleaseStopped)
	source, err := o.dir.Clone(ctx, o.e.ledger.Live, o.dir)
	if err != nil {
		return err
	}
	if err := inherit(o.dir, l.image, source, pass); err != nil || l.inherited == nil {
		return err
	}
	l.inherited()
	return nil
}

// boundedWriter keeps a guest from filling the host's disk.
type boundedWriter struct {
	w    io.Writer
	left int64
}

func (b *boundedWriter) Write(p []byte) (int, error) {
	if b.left -= int64(len(p)); b.left < 0 {
		return 0, errors.New("they are larger than the disk that they are on")
	}
	return b.w.Write(p)
}

// rewind makes a checkpoint live again, in place of the stopped image that it was taken from.
// If that ran on after the checkpoint, its disks are kept: they have what it wrote as it exited.
func (o *owned) rewind(saved *storage.Checkpoint, ranOn bool) error {
	stopped := o.e.ledger.Live
	if err := o.commit(o.e.ledger, func(l *storage.Ledger) {
		dropCheckpoint(l, saved)
		if l.Live = saved.Image; ranOn {
			l.Checkpoints = append(l.Checkpoints, replaced(stopped.WithoutMemory(), "stopped for a change that failed"))
		}
	}); err != nil {
		return err
	}
	return errors.Join(o.dir.DiscardMemory(stopped), o.dir.Discard(stopped))
}

// replace starts l in place of a live image that has no VM.
func (o *owned) replace(ctx context.Context, l launch, why string) error {
	return o.m.try(ctx, l, func(inst *instance) error { return o.promote(ctx, inst, why) })
}

// promote makes a healthy VM the app. The image that was live becomes a checkpoint with the
// reason given, or without one is deleted.
func (o *owned) promote(ctx context.Context, inst *instance, reason string) error {
	ctx = context.WithoutCancel(ctx)
	o.reap()
	ledger := &storage.Ledger{Fence: o.rec.Fence}
	var err error
	if !o.rec.Removed.IsZero() {
		return app.NoSuchApp(o.rec.Name)
	} else if o.rec.Release.Generation != "" {
		if ledger, err = o.ledger(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(o.claim(ctx), inst.files.FlushDisks()); err != nil {
		return err
	}
	old, former, next := o.e.vm.Load(), ledger.Live, inst.files.Image
	if next.HasVolumes() {
		if err := o.dir.Protect(ctx, next); err != nil {
			return explainFullDisk(err)
		}
	}
	if next.Deployed.IsZero() { // what it wrote while starting is not users' data
		next.Deployed, inst.opened.Deployed = time.Now(), time.Now()
	}
	failpoint.Reach(failpoint.ReleaseReady)
	running := old != nil && !old.paused.Load()
	if err := o.commit(ledger, func(l *storage.Ledger) {
		l.Live, l.Published = next, false
		if former == nil || reason == "" || l.Head == nil && o.neverRan(former) {
			return
		}
		kept := former
		if running {
			kept = former.WithoutMemory()
		}
		l.Checkpoints = append(slices.Clone(l.Checkpoints), replaced(kept, reason))
	}); err != nil {
		return err
	}
	failpoint.Reach(failpoint.ReleaseCommitted)
	o.install(inst, next.Release.Reason)
	if running {
		o.retire(old)
	} else if old != nil {
		old.close()
	}
	if former != nil && reason == "" {
		_ = o.dir.Discard(former) // otherwise the next start-up sweeps it
	}
	o.event("release", fmt.Sprintf("v%d (%s) is live, generation %.12s", next.Release.Number, next.Release.Reason, next.Release.Generation))
	if err := o.m.announce(ctx, o.e.id, next.Release); err != nil {
		return fmt.Errorf("the release is live, but is not yet in the app's record: %w", err)
	}
	return nil
}

// neverRan tells an image that is still its seed from one whose data is all in the store, as
// that of a fork of an archived app is.
func (o *owned) neverRan(img *storage.Image) bool {
	return !img.Local() && (!o.e.summary().exists || string(img.MarkIn) == img.Release.Generation)
}
