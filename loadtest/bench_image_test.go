//go:build bench

package loadtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/internal/check"
	"torpor/runtime/guest"
	"torpor/seeds"
)

// image is what Torpor built for an app, taken from its store so that a peer runs the same files.
type image struct {
	app.Config
	store *seeds.Store
	disks seeds.ID
}

func (r *rig) image(name string) image {
	t := r.t
	store := check.Get(seeds.Open(t.Context(), seeds.Config{Location: filepath.Join(r.Data, "store"), CacheDir: t.TempDir()}))(t)
	t.Cleanup(func() { check.OK(t, store.Close()) })
	generation := r.Status(name).Generation
	var seed app.Seed
	check.OK(t, json.Unmarshal(check.Get(store.Manifest(t.Context(), seeds.ID(generation)))(t).Meta, &seed))
	return image{seed.Config, store, seeds.ID(cmp.Or(seed.Disk, generation))}
}

// rawDisk writes a root disk, as it was before the app first started, into a sparse file.
func (img image) rawDisk(t *testing.T, name string) string {
	disk := check.Get(img.store.Reader(t.Context(), img.disks, name))(t)
	defer disk.Close()
	file := check.Get(os.Create(filepath.Join(t.TempDir(), name)))(t)
	defer file.Close()
	block, zeros := make([]byte, app.MiB), make([]byte, app.MiB)
	for offset := int64(0); offset < disk.Size(); offset += int64(len(block)) {
		check.Get(disk.ReadAt(block, offset))(t)
		if !bytes.Equal(block, zeros) {
			check.Get(file.WriteAt(block, offset))(t)
		}
	}
	check.OK(t, file.Truncate(max(disk.Size(), int64(img.Disk))))
	check.OK(t, file.Sync()) // or its writeback would disturb what is measured next
	return file.Name()
}

// step is a process to start, and then to wait for: until its port is open, or until it exits.
type step struct {
	guest.Process
	Port    int
	Once    bool
	Volumes []string // their paths
}

// steps start the app as Torpor does.
func (img image) steps() (steps []step) {
	environ := func(vars map[string]string, more ...string) []string {
		if vars["PATH"] == "" {
			more = append(more, "PATH="+source.SearchPath)
		}
		for _, name := range slices.Sorted(maps.Keys(vars)) {
			more = append(more, name+"="+vars[name])
		}
		return more
	}
	for _, s := range img.Services {
		process := guest.Process{Name: s.Name, Root: s.File(), Argv: s.Command, Env: environ(s.Env), Dir: s.Workdir, User: s.User}
		steps = append(steps, step{Process: process, Port: s.Port, Volumes: paths(s.Volumes)})
	}
	main := guest.Process{Name: "app", Root: app.RootFile, Argv: img.Command, Dir: img.Workdir, User: img.User}
	main.Env = environ(img.Env, fmt.Sprint("PORT=", img.Port))
	if img.Release != "" {
		release := main
		release.Name, release.Argv = "release", app.Shell(img.Release)
		steps = append(steps, step{Process: release, Once: true, Volumes: paths(img.Volumes)})
	}
	return append(steps, step{Process: main, Port: img.Port, Volumes: paths(img.Volumes)})
}

func paths(volumes []app.Volume) (paths []string) {
	for _, v := range volumes {
		paths = append(paths, v.Path)
	}
	return paths
}

// writeBundle makes an OCI bundle. Services' roots are directories of the app's, and so are volumes.
func (img image) writeBundle(t *testing.T, dir, netns string) {
	rootfs, roots := filepath.Join(dir, "rootfs"), map[string]string{}
	for _, name := range img.RootFiles() {
		if roots[name] = "/" + name; name == app.RootFile {
			roots[name] = "/"
		}
		for _, mountPoint := range []string{"dev", "proc"} {
			check.OK(t, os.MkdirAll(rootfs+roots[name]+"/"+mountPoint, 0o755))
		}
		command(t, "debugfs", "-R", "rdump / "+rootfs+roots[name], img.rawDisk(t, name))
	}
	steps := img.steps()
	for i := range steps {
		steps[i].Root = roots[steps[i].Root]
	}
	main := steps[0]
	if len(steps) > 1 || main.User != "" || len(main.Volumes) > 0 {
		command(t, "env", "CGO_ENABLED=0", "go", "build", "-o", filepath.Join(rootfs, "launch"), "./testdata/launch")
		main.Argv, main.Dir = []string{"/launch", string(asJSON(t, steps))}, "/"
	}
	const powers = `["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_KILL", "CAP_NET_BIND_SERVICE", "CAP_SETGID", "CAP_SETUID", "CAP_SYS_ADMIN", "CAP_SYS_CHROOT"]`
	check.OK(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{
		"ociVersion": "1.0.0", "root": {"path": "rootfs"},
		"process": {"args": %s, "env": %s, "cwd": %s, "capabilities": {"bounding": %s, "permitted": %[4]s, "effective": %[4]s}},
		"mounts": [{"destination": "/dev/shm", "type": "tmpfs", "source": "shm"}],
		"linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "network", "path": %s}]}
	}`, asJSON(t, main.Argv), asJSON(t, main.Env), asJSON(t, main.Dir), powers, asJSON(t, netns)), 0o600))
}

func asJSON[T any](t *testing.T, value T) []byte { return check.Get(json.Marshal(value))(t) }
