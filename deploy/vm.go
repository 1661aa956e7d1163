package deploy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"torpor/app"
	"torpor/deploy/rootfs"
	"torpor/hibernate"
	"torpor/runtime/guest"
	"torpor/seeds"
)

func scratchSpec(name string, config *app.Config, out io.Writer) hibernate.ScratchSpec {
	return hibernate.ScratchSpec{Name: name, Memory: config.Memory, CPUs: config.CPUs, HugePages: config.HugePages, Output: out}
}

// boot starts a VM on the roots' disks, and brings their files up to date.
func (b *build) boot(ctx context.Context, memory app.Size) (*hibernate.Scratch, error) {
	spec := scratchSpec(b.name, &b.config, b.out)
	spec.HugePages = spec.HugePages && memory == spec.Memory
	spec.Memory, spec.Allow = memory, b.allow
	for _, r := range b.roots {
		spec.Roots = append(spec.Roots, hibernate.Root{Name: r.name, Manifest: r.start.Manifest, File: r.start.File, Size: b.config.Disk})
	}
	b.out.say("Booting a VM with %s", memory)
	vm, err := b.Manager.Scratch(ctx, spec)
	if err != nil {
		return nil, err
	}
	for _, r := range b.roots {
		if r.delta.Empty() {
			continue
		}
		b.out.say("Updating %d files", max(len(r.delta.Write), len(r.delta.Remove)))
		if err := apply(ctx, vm.Guest(), r.name, r.delta); err != nil {
			vm.Close()
			return nil, fmt.Errorf("put the files on the disk (if it is full, raise `disk` in torpor.toml): %w", err)
		}
	}
	return vm, nil
}

func apply(ctx context.Context, vm *guest.Client, root string, delta rootfs.Delta) error {
	if err := vm.Remove(ctx, root, delta.Remove); err != nil {
		return err
	}
	archive, writer := io.Pipe()
	defer archive.Close()
	go func() { writer.CloseWithError(delta.Write.WriteTar(ctx, writer)) }()
	return vm.Extract(ctx, root, "/", archive)
}

// runSteps runs what is not cached in a VM of its own, whose memory is thrown away: the
// secrets are only there.
func (b *build) runSteps(ctx context.Context) error {
	vm, err := b.boot(ctx, b.config.BuildMemory)
	if err != nil {
		return fmt.Errorf("start the build VM (`build_memory` sets its size): %w", err)
	}
	defer vm.Close()
	prepared := func() (seeds.ID, error) { return "", nil }
	if len(b.installs) > 0 || b.changed() {
		if err := b.run(ctx, vm.Guest(), b.installs, b.installEnv); err != nil {
			return err
		}
		if prepared, err = b.publish(ctx, vm); err != nil {
			return err
		}
	}
	failed := b.run(ctx, vm.Guest(), b.steps, b.stepEnv)
	if _, err := prepared(); failed != nil || err != nil || len(b.steps) == 0 {
		return cmp.Or(failed, err)
	}
	b.built = true
	built, err := b.publish(ctx, vm)
	if err == nil {
		_, err = built()
	}
	return err
}

func (b *build) run(ctx context.Context, vm *guest.Client, steps []string, env map[string]string) error {
	env = merged(env, b.secrets)
	process := guest.Process{Name: "build", Root: app.RootFile, Dir: b.config.Workdir, User: b.config.User}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		process.Env = append(process.Env, name+"="+env[name])
	}
	for _, step := range steps {
		b.out.say("Running: %s", step)
		process.Argv = app.Shell(step)
		stdout, stderr := newRedactor(b.out, b.secrets), newRedactor(b.out, b.secrets)
		status, err := vm.Run(ctx, process, guest.Stdio{Out: stdout, Err: stderr})
		if err := cmp.Or(err, stdout.Flush(), stderr.Flush()); err != nil {
			return fmt.Errorf("build step `%s`: %w", step, err)
		}
		const killed = 128 + 9
		if status == killed {
			return invalid("build step `%s` was killed, most likely for lack of memory: raise `build_memory` from %s", step, b.config.BuildMemory)
		} else if status != 0 {
			return invalid("build step `%s` failed with status %d: its output is above", step, status)
		}
	}
	return nil
}

// merged returns a new map, in which the later ones win.
func merged(all ...map[string]string) map[string]string {
	env := map[string]string{}
	for _, one := range all {
		maps.Copy(env, one)
	}
	return env
}
