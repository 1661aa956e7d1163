package hibernate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/wait"
	"torpor/runtime/guest"
)

// bootPatience covers a kernel's boot under nested emulation, on a busy machine.
const bootPatience = 5 * time.Minute

// boot starts a kernel on the image's disks, with new memory, and mounts them.
func (m *Manager) boot(ctx context.Context, l launch) (*instance, error) {
	if err := l.dir.ClearMark(l.image); err != nil {
		return nil, err
	}
	l.image.Files[app.MemoryFile] = storage.File{Size: storage.DiskSize(l.image.Release.Config.Memory)}
	inst, err := m.newInstance(ctx, l)
	if err != nil {
		return nil, err
	}
	if err := inst.bootKernel(ctx, l); err != nil {
		inst.close()
		return nil, err
	}
	return inst, nil
}

func (inst *instance) bootKernel(ctx context.Context, l launch) error {
	spec, err := inst.spec(l)
	if err != nil {
		return err
	}
	if err := inst.unmark(l); err != nil {
		return err
	}
	if err := inst.m.boots.acquire(ctx); err != nil {
		return err
	}
	defer inst.m.boots.release()
	ctx, cancel := context.WithTimeout(ctx, bootPatience)
	defer cancel()
	boot := inst.m.Host.Boot
	if l.quickly {
		boot = inst.m.Host.BootQuickly
	}
	vm, err := boot(ctx, spec)
	if err != nil {
		return err
	}
	inst.adoptVM(vm)
	if err := vm.Guest().Mount(ctx, l.layout()); err != nil {
		return fmt.Errorf("mounting its disks: %w", err)
	}
	return nil
}

func (l launch) layout() guest.Layout {
	var layout guest.Layout
	roots, disks := l.disks()
	for i, name := range roots {
		layout.Roots = append(layout.Roots, guest.Root{Name: name, Disk: i})
	}
	mount := func(root string, volumes []app.Volume) {
		for _, v := range volumes {
			if at := (guest.Volume{Disk: slices.Index(disks, v.File()), Root: root, Path: v.Path}); !slices.Contains(layout.Volumes, at) {
				layout.Volumes = append(layout.Volumes, at)
			}
		}
	}
	cfg := &l.image.Release.Config
	mount(app.RootFile, cfg.Volumes)
	for _, s := range cfg.Services {
		mount(s.File(), s.Volumes)
	}
	return layout
}

// startApp starts the services, the release command and the app, and waits until it is ready.
// An error carries the last lines that they printed.
func (inst *instance) startApp(ctx context.Context, l launch) error {
	ctx, cancel := until(ctx, inst.ctx)
	defer cancel()
	inst.logs.start(nil)
	err := inst.startProcesses(ctx, l)
	if err == nil {
		return nil
	}
	if inst.ctx.Err() != nil {
		err = fmt.Errorf("its VM ended: %w", inst.vm.Err())
	}
	if last := inst.lastLines(); last != "" {
		err = fmt.Errorf("%w\nIts last output:\n%s", err, last)
	}
	return err
}

func (inst *instance) startProcesses(ctx context.Context, l launch) error {
	cfg := &inst.release.Config
	if err := inst.refresh(ctx); err != nil {
		return err
	}
	if l.mounted != nil {
		if err := l.mounted(ctx, inst); err != nil {
			return err
		}
	}
	for _, s := range cfg.Services {
		if err := inst.startProcess(ctx, s.Name, s.Command, s.Port); err != nil {
			return fmt.Errorf("service %s did not start: %w", s.Name, err)
		}
	}
	if l.runRelease && cfg.Release != "" {
		fmt.Fprintln(l.output, "Running the release command:", cfg.Release)
		if err := inst.shell(ctx, "release", cfg.Release, l.output); err != nil {
			return err
		}
	}
	if err := inst.startProcess(ctx, "", cfg.Command, cfg.Port); err != nil {
		return fmt.Errorf("the app did not start: %w", err)
	}
	if err := inst.awaitHealth(ctx); err != nil {
		return err
	}
	return inst.vm.Guest().Check(ctx) // a service may have opened its port and then exited
}

func (inst *instance) startProcess(ctx context.Context, service string, argv []string, port int) error {
	p, err := inst.process(service, argv)
	if err != nil {
		return err
	}
	if err := inst.vm.Guest().Start(ctx, p); err != nil {
		return err
	}
	if port == 0 {
		return inst.vm.Guest().Supervise(ctx, p.Name)
	}
	ctx, cancel := inst.healthTimeout(ctx)
	defer cancel()
	return inst.vm.Guest().WaitPort(ctx, p.Name, port)
}

func (inst *instance) healthTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, time.Duration(inst.release.Config.Health.Timeout))
}

// awaitHealth waits until the health path answers with a status below 400.
func (inst *instance) awaitHealth(ctx context.Context) error {
	health := inst.release.Config.Health
	if health.Path == "" {
		return nil
	}
	timed, cancel := inst.healthTimeout(ctx)
	defer cancel()
	last := errors.New("it did not answer")
	for {
		status, err := inst.get(timed, health.Path)
		switch {
		case err == nil && status < http.StatusBadRequest:
			return nil
		case err == nil:
			last = fmt.Errorf("it answered %d", status)
		case timed.Err() == nil:
			last = err
		}
		if err := inst.vm.Guest().Check(timed); err != nil && timed.Err() == nil {
			return fmt.Errorf("the app did not start: %w", err)
		}
		if wait.For(timed, 100*time.Millisecond) != nil {
			return errors.Join(ctx.Err(), fmt.Errorf("the health check of %s did not pass in %s: %w; fix the app, or [health] in torpor.toml", health.Path, health.Timeout, last))
		}
	}
}

// get requests a path from the app, as a visitor would.
func (inst *instance) get(ctx context.Context, path string) (status int, err error) {
	own, err := url.Parse(inst.url)
	if err != nil {
		return 0, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+own.Host+path, nil)
	if err != nil {
		return 0, err
	}
	req.Header.Set("User-Agent", "torpor")
	req.Header.Set("X-Forwarded-Proto", own.Scheme)
	transport := http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return inst.vm.Guest().Dial(ctx, inst.release.Config.Port)
	}}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(resp.Body, 16<<20))
	return resp.StatusCode, err
}
