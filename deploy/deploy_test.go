package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/seeds"
)

func TestRedeploy_AppliesOnlyTheChangesAndEqualsAFreshBuild(t *testing.T) {
	r := newRig(t)
	r.write("torpor.toml", httpd, "same", "1", "edited", "1", "mode", "#!", "gone/deep/file", "", "turns", "")
	rec, _ := r.deploy(source.Request{})
	r.sh(rec, "touch /app/litter")

	check.OK(t, errors.Join(os.RemoveAll(r.dir+"/gone"), os.Remove(r.dir+"/turns"), os.Chmod(r.dir+"/mode", 0o600), os.Symlink("same", r.dir+"/link")))
	r.write("edited", "2", "turns/dir", "#!")
	rec, said := r.deploy(source.Request{})
	want(t, r.sh(rec, `find . -mindepth 1 | sort | xargs stat -c '%A %n'; cat edited link`),
		"-rw-r--r-- ./edited\nlrwxrwxrwx ./link\n-rw-r--r-- ./mode\n-rw-r--r-- ./same\ndrwxr-xr-x ./turns\n-rwxr-xr-x ./turns/dir\n21")
	if strings.Count(said, "Booting") != 1 || strings.Contains(said, "Making a disk") {
		t.Errorf("it did more than start one VM from the last disk:\n%s", said)
	}

	check.OK(t, r.Rollback(t.Context(), rec.ID, "", nil))
	copied, err := r.Create(t.Context(), "copy", "shop")
	check.OK(t, err)
	want(t, r.sh(rec, "cat edited")+r.sh(copied, "cat edited"), "11")
}

func TestBuild_IsCachedUntilItsInputsChangeAndPreviewsCannotWriteTheCache(t *testing.T) {
	r := newRig(t)
	// This npm stands in for the real one, which a test with no network cannot install.
	r.write("torpor.toml", httpd+`packages = []
build = ["npm ci", "cat code > built; echo $COLOUR >> built"]
env = { PATH = "/bin:/app/tools" }`,
		"tools/npm", "#!/bin/sh\necho token $TOKEN; cat package.json /proc/sys/kernel/random/uuid > installed",
		"package.json", "{}", "code", "one ")
	req := source.Request{BuildArgs: map[string]string{"COLOUR": "red"}, BuildSecrets: map[string]string{"TOKEN": "hunter2-secret"}}
	steps := func(said string) string {
		return fmt.Sprint(strings.Count(said, "Cached: "), " cached, ", strings.Count(said, "Running: "), " run")
	}
	main, said := r.deploy(req)
	installed := r.sh(main, "cat installed")
	if want(t, r.sh(main, "cat built; echo $TOKEN"), "one red"); !strings.Contains(said, "token ***") {
		t.Errorf("the step's output is missing, or shows the secret:\n%s", said)
	}
	r.assertNotStored(main, "hunter2-secret")

	preview := req
	preview.Preview = "pr-1"
	r.write("code", "two ")
	rec, said := r.deploy(preview)
	want(t, steps(said)+r.sh(rec, "cat built installed"), "1 cached, 1 runtwo red\n"+installed)

	r.write("package.json", "{ }", "code", "one ")
	_, said = r.deploy(preview)
	want(t, steps(said), "0 cached, 2 run")

	r.write("package.json", "{}")
	main, said = r.deploy(req)
	want(t, steps(said)+r.sh(main, "cat installed"), "2 cached, 0 run"+installed)
}

// assertNotStored searches the memory and the disk of an app's seed.
func (r *rig) assertNotStored(rec *app.Record, secret string) {
	for _, name := range []string{app.RootFile, app.MemoryFile} {
		file, err := r.Store.Reader(r.t.Context(), seeds.ID(rec.Release.Generation), name)
		check.OK(r.t, err)
		defer file.Close()
		found := onSay{secret, func() { r.t.Errorf("the secret is in the seed's %s", name) }}
		_, err = io.CopyBuffer(found, io.NewSectionReader(file, 0, file.Size()), make([]byte, 16*app.MiB))
		check.OK(r.t, err)
	}
}

func TestDeploy_FailedOrInterruptedChangesNothingAndTheRestAreOrdered(t *testing.T) {
	r := newRig(t)
	r.write("torpor.toml", httpd+`build = ["exit 3"]`)
	if _, err := r.Deploy(t.Context(), r.request(source.Request{}), nil); !strings.Contains(fmt.Sprint(err), "`exit 3` failed with status 3") {
		t.Errorf("got %v", err)
	}
	if templates, _ := r.Templates(t.Context()); len(r.Catalog.All())+len(templates) > 0 {
		t.Errorf("a failed first deploy left %v and %v", r.Catalog.All(), templates)
	}

	r.write("torpor.toml", httpd, "version", "1")
	first := r.request(source.Request{})
	r.write("version", "2")
	second, finished := r.request(source.Request{}), make(chan error)
	rec, err := r.Deploy(t.Context(), first, onSay{"Booting", func() {
		go func() {
			_, err := r.Deploy(t.Context(), second, nil)
			finished <- err
		}()
	}})
	check.OK(t, errors.Join(err, <-finished))

	r.write("version", "3")
	for _, stage := range []string{"Booting", "Saving", "Switching"} {
		ctx, interrupt := context.WithCancel(t.Context())
		if _, err := r.Deploy(ctx, r.request(source.Request{}), onSay{stage, interrupt}); err == nil {
			t.Errorf("it went on after an interrupt at %s", stage)
		}
		interrupt()
	}
	foreign := r.request(source.Request{})
	foreign.Plan.Origin = "/another/directory"
	if _, err := r.Deploy(t.Context(), foreign, nil); !errors.Is(err, app.ErrExists) || !strings.Contains(err.Error(), "--name shop") {
		t.Errorf("a deploy from elsewhere gave %v", err)
	}

	rec = r.Catalog.ByID(rec.ID)
	templates, err := r.Templates(t.Context())
	check.OK(t, err)
	want(t, fmt.Sprint(r.sh(rec, "cat version"), " ", len(rec.History), " ", templates[0].Generation), "2 2 "+rec.Release.Generation)
}

func TestStaleSeed_IsBakedAgain(t *testing.T) {
	r := newRig(t)
	r.write("torpor.toml", httpd+`release = "echo ran >> /released"`)
	rec, _ := r.deploy(source.Request{})
	r.rebakeLater(rec.ID)
	testenv.Eventually(t, "CURRENT has moved", func() bool {
		templates, _ := r.Templates(t.Context())
		return templates[0].Generation != rec.Release.Generation
	})
	copied, err := r.Create(t.Context(), "copy", "shop")
	check.OK(t, err)
	wake, err := r.Manager.Wake(t.Context(), copied.ID)
	check.OK(t, err)
	if want(t, r.sh(copied, "cat /released"), "ran"); wake.From == app.FromBoot {
		t.Error("an app from the new seed had to boot")
	}
}
