package hibernate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/failpoint"
	"torpor/runtime"
)

// How long a guest may take over one of init's jobs, and over one that may wait for the store.
const (
	guestPatience     = 30 * time.Second
	streamingPatience = 3 * time.Minute
)

// launch says what to make a VM of.
type launch struct {
	id, name string
	dir      storage.Dir
	image    *storage.Image
	roots    []string // default: the release's
	allow    []netip.AddrPort
	log      io.Writer
	// prepare, if set, runs before the guest does, when the files are durable. altered says
	// that the image's description has changed.
	prepare func(altered bool) error

	// These are for a boot that belongs to a deploy.
	quickly    bool // from a saved kernel. A boot in place of a wake relies on no snapshot.
	runRelease bool
	output     io.Writer
	inherited  func() // the image has the old one's disks, and is not yet open
	mounted    func(context.Context, *instance) error
}

func (o *owned) launch(img *storage.Image) launch { return o.m.launch(o.rec, img) }

func (m *Manager) launch(rec *app.Record, img *storage.Image) launch {
	return launch{id: rec.ID, name: rec.Name, dir: m.root.App(rec.ID), image: img, allow: rec.Allow, log: &m.entry(rec.ID).log}
}

// instance is one VM with its open files.
type instance struct {
	m       *Manager
	name    string
	release app.Release
	dir     storage.Dir
	files   *storage.Files
	opened  storage.Image // a copy of files.Image that is safe to read without owning the app
	vm      *runtime.VM
	door    door
	logs    logRelay
	paused  atomic.Bool
	mark    *storage.Mark // of the guest as it stands, while it is stopped
	// spared is until when it is not asked to make room, having been busy or deaf when last asked.
	spared  instant
	trouble atomic.Pointer[error] // why the app in it does not answer

	allowing sync.Mutex // guards allowed
	allowed  []netip.AddrPort

	url       string // as the guest knows it
	streaming bool   // some of its files have yet to come from the store
	watch     activityWatch

	ctx             context.Context // ends with the VM
	end             context.CancelFunc
	closed, retired sync.Once
}

// newInstance makes room for a VM and opens its files.
func (m *Manager) newInstance(ctx context.Context, l launch) (*instance, error) {
	size := app.Size(l.image.Files[app.MemoryFile].Size)
	if err := m.reserve(ctx, size); err != nil {
		return nil, err
	}
	files, err := l.dir.Open(ctx, l.image)
	if err != nil {
		m.memory.release(size)
		return nil, err
	}
	inst := &instance{m: m, name: l.name, release: l.image.Release, dir: l.dir, files: files, opened: *l.image, allowed: l.allow, streaming: files.Stream()}
	inst.opened.Files, inst.logs.out = maps.Clone(l.image.Files), l.log
	inst.ctx, inst.end = context.WithCancel(context.Background())
	return inst, nil
}

// disks names the files that the VM has as disks, in order.
func (l launch) disks() (roots, all []string) {
	cfg := &l.image.Release.Config
	if roots = l.roots; roots == nil {
		roots = cfg.RootFiles()
	}
	all = append(all, roots...)
	for _, v := range cfg.AllVolumes() {
		all = append(all, v.File())
	}
	return roots, all
}

func (inst *instance) spec(l launch) (runtime.Spec, error) {
	cfg := &inst.release.Config
	spec := runtime.Spec{
		Name: l.name, CPUs: cfg.CPUs, HugePages: cfg.HugePages, Allow: l.allow, Streaming: inst.streaming,
		Memory: inst.files.File(app.MemoryFile), Console: &console{out: l.log, label: "kernel"},
	}
	_, disks := l.disks()
	for _, name := range disks {
		disk := inst.files.File(name)
		if disk == nil {
			return spec, fmt.Errorf("its %s is missing", name)
		}
		spec.Disks = append(spec.Disks, disk)
	}
	return spec, nil
}

func (inst *instance) adoptVM(vm *runtime.VM) {
	inst.vm, inst.logs.vm = vm, vm
	go func() {
		<-vm.Done()
		inst.end()
	}()
}

// unmark makes the image one that is about to change.
func (inst *instance) unmark(l launch) error {
	if err := l.dir.ClearMark(l.image); err != nil {
		return err
	}
	altered := inst.files.Altered || l.image.MarkIn != ""
	if l.image.MarkIn = ""; altered {
		if err := inst.files.Flush(); err != nil {
			return err
		}
	}
	if l.prepare == nil {
		return nil
	}
	return l.prepare(altered)
}

// load gives the snapshot to a VMM, which stays stopped, and meanwhile clears the mark.
func (inst *instance) load(ctx context.Context, l launch, mark *storage.Mark, clock *stopwatch) error {
	if err := inst.files.Match(mark); err != nil {
		return unusableSnapshot{err}
	}
	spec, err := inst.spec(l)
	if err != nil {
		return err
	}
	clock.lap("prepare")

	var unmarking errgroup.Group
	spec.Loading = func() { unmarking.Go(func() error { return inst.unmark(l) }) }
	vm, loadErr := inst.m.Host.Restore(ctx, spec, mark.Snapshot)
	if loadErr == nil {
		inst.adoptVM(vm)
	}
	if err := unmarking.Wait(); err != nil || loadErr != nil {
		if l.image.MarkIn == "" { // the guest has not run, so the snapshot is as good as it was
			err = errors.Join(err, l.dir.WriteMark(l.image, mark))
		}
		if err == nil && errors.Is(loadErr, runtime.ErrSnapshot) {
			return unusableSnapshot{loadErr}
		}
		return errors.Join(err, loadErr)
	}
	inst.url, inst.mark = mark.URL, mark
	clock.lap("load")
	return nil
}

// resume lets a stopped guest go on, and makes the sleep invisible to it. If the guest never
// runs, its mark is put back.
func (inst *instance) resume(ctx context.Context, clock *stopwatch) error {
	ctx, cancel := inst.patient(ctx)
	defer cancel()
	failpoint.Reach(failpoint.WakeUnmarked)
	if err := inst.vm.Resume(ctx); errors.Is(err, runtime.ErrNeverRan) {
		return errors.Join(err, inst.dir.WriteMark(inst.files.Image, inst.mark))
	} else if err != nil {
		return err
	}
	inst.mark = nil
	inst.paused.Store(false)
	clock.lap("resume")
	failpoint.Reach(failpoint.WakeResumed)
	if err := inst.refresh(ctx); err != nil {
		return err
	}
	inst.takeStanding()
	clock.lap("guest")
	if hook := inst.release.Config.Hooks.AfterWake; hook != "" {
		inst.hook(ctx, "after_wake", hook)
		clock.lap("hook")
	}
	return nil
}

// refresh also tells the guest its name and URL, if they are not those that it knows.
func (inst *instance) refresh(ctx context.Context) error {
	url := inst.m.URL(inst.name)
	if url == inst.url {
		return inst.vm.Refresh(ctx)
	}
	inst.url = url
	return inst.vm.RefreshAs(ctx, inst.name, url)
}

// patient bounds a call to the guest, which may be hostile, hung or dead.
func (inst *instance) patient(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := until(ctx, inst.ctx)
	patience := guestPatience
	if inst.streaming {
		patience = streamingPatience
	}
	ctx, expire := context.WithTimeout(ctx, patience)
	return ctx, func() { expire(); cancel() }
}

// close deletes the VM. What the guest wrote is kept, as far as it had reached the host.
func (inst *instance) close() {
	inst.closed.Do(func() {
		inst.end()
		inst.door.shut()
		inst.door.cut()
		inst.logs.stop()
		if inst.vm != nil {
			inst.vm.Kill()
		}
		if err := inst.files.FlushDisks(); err != nil {
			inst.m.Log.Warn("a disk could not be flushed", "app", inst.name, "error", err)
		}
		inst.files.Close()
		inst.m.memory.release(app.Size(inst.opened.Files[app.MemoryFile].Size))
	})
}

// install makes inst the app's running VM, and lets visitors in.
func (o *owned) install(inst *instance, why string) {
	e := o.e
	e.lastUse.set(time.Now())
	e.mu.Lock()
	e.wokenBy, e.failure, e.commanded = why, nil, false
	e.mu.Unlock()
	inst.watch.reset()
	inst.logs.start(inst.files.Flatten)
	inst.door.open()
	if e.vm.Swap(inst) != inst {
		m := o.m
		if err := inst.allow(e.id); err != nil { // it may have changed while the VM started
			m.Log.Error("could not apply the app's allowed addresses", "app", inst.name, "error", err)
		}
		context.AfterFunc(inst.ctx, func() {
			if e.vm.Load() == inst {
				m.background(func() { _ = m.with(m.ctx, e, func(o *owned) error { o.reap(); return nil }) })
			}
		})
	}
}

// reap clears away a VM that has ended by itself.
func (o *owned) reap() {
	inst := o.e.vm.Load()
	if inst == nil || inst.ctx.Err() == nil {
		return
	}
	o.drop()
	if !inst.paused.Load() {
		o.fail(fmt.Errorf("its VM ended: %w", inst.vm.Err()), true)
	}
}

// drop deletes the app's VM, whatever it is doing.
func (o *owned) drop() {
	if inst := o.e.vm.Swap(nil); inst != nil {
		inst.close()
	}
}
