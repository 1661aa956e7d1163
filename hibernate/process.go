package hibernate

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"torpor/app"
	"torpor/runtime/guest"
)

// process describes argv as the app runs it, or as one of its services does.
func (inst *instance) process(service string, argv []string) (guest.Process, error) {
	cfg := &inst.release.Config
	vars, err := inst.m.Key.Open(inst.release.Env)
	if err != nil {
		return guest.Process{}, err
	}
	p := guest.Process{Name: "app", Root: app.RootFile, Argv: argv, Dir: cfg.Workdir, User: cfg.User}
	env := map[string]string{}
	if service == "" {
		maps.Copy(env, cfg.Env)
		maps.Copy(env, vars)
		env["PORT"] = strconv.Itoa(cfg.Port)
	} else {
		i := slices.IndexFunc(cfg.Services, func(s app.Service) bool { return s.Name == service })
		if i < 0 {
			return p, app.Mark(app.ErrNotFound, fmt.Errorf("%s has no service named %q", inst.name, service))
		}
		s := cfg.Services[i]
		p.Name, p.Root, p.Dir, p.User = s.Name, s.File(), s.Workdir, s.User
		maps.Copy(env, vars)
		maps.Copy(env, s.Env)
	}
	env["TORPOR_APP"], env["TORPOR_URL"] = inst.name, inst.url
	for _, name := range slices.Sorted(maps.Keys(env)) {
		p.Env = append(p.Env, name+"="+env[name])
	}
	return p, nil
}

// shell runs a command line of torpor.toml to its end.
func (inst *instance) shell(ctx context.Context, what, line string, out io.Writer) error {
	p, err := inst.process("", app.Shell(line))
	if err != nil {
		return err
	}
	exit, err := inst.vm.Guest().Run(ctx, p, guest.Stdio{Out: out, Err: out})
	if err != nil {
		return fmt.Errorf("the %s command failed: %w", what, err)
	} else if exit != 0 {
		return fmt.Errorf("the %s command exited with status %d", what, exit)
	}
	return nil
}

// hook runs a hook. Its failure is the app's affair: it goes to the app's log and stops nothing.
func (inst *instance) hook(ctx context.Context, name, line string) {
	if line == "" {
		return
	}
	ctx, cancel := inst.patient(ctx)
	defer cancel()
	out := &console{out: inst.logs.out, label: name}
	if err := inst.shell(ctx, name, line, out); err != nil {
		fmt.Fprintln(out, err)
	}
	out.flush()
}

// inside runs f in a running app, which stays awake meanwhile.
func (m *Manager) inside(ctx context.Context, id, why string, f func(context.Context, *instance) error) error {
	v, err := m.visit(ctx, id, why)
	if err != nil {
		return err
	}
	defer v.Release(false)
	ctx, cancel := until(ctx, v.inst.ctx)
	defer cancel()
	return f(ctx, v.inst)
}

// Exec runs a command beside the app, or beside one of its services, and returns its exit status.
func (m *Manager) Exec(ctx context.Context, id, service string, argv []string, stdio guest.Stdio) (exit int, err error) {
	err = m.inside(ctx, id, "torpor exec", func(ctx context.Context, inst *instance) error {
		p, err := inst.process(service, argv)
		if err == nil {
			exit, err = inst.vm.Guest().Run(ctx, p, stdio)
		}
		return err
	})
	return exit, err
}

// DataFiles lists the databases that the app has changed on its root disk, which a deploy discards.
func (m *Manager) DataFiles(ctx context.Context, id string) (files []string, err error) {
	if sum := m.entry(id).summary(); !sum.exists && sum.state != app.Archived {
		return nil, nil
	}
	err = m.inside(ctx, id, "torpor deploy", func(ctx context.Context, inst *instance) (err error) {
		files, err = inst.vm.Guest().DataFiles(ctx, inst.opened.Deployed)
		return err
	})
	return files, err
}
