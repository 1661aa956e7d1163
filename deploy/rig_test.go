package deploy

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/hibernate"
	"torpor/internal/check"
	"torpor/internal/statetest"
	"torpor/internal/testbin"
	"torpor/internal/vmtest"
	"torpor/runtime/guest"
	"torpor/seeds"
)

func TestMain(m *testing.M) { vmtest.Main(m) }

// rig is a Deployer on real VMs, with one template directory.
type rig struct {
	*Deployer
	t   testing.TB
	dir string
}

const httpd = "command = [\"httpd\", \"-f\", \"-p\", \"8080\"]\nmemory = \"128MiB\"\nbuild_memory = \"160MiB\"\n"

func newRig(t testing.TB) *rig {
	t.Setenv("TORPOR_INIT", testbin.Init(t))
	data, log := t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil))
	store, err := seeds.Open(t.Context(), seeds.Config{Location: data + "/store", CacheDir: data + "/cache", CacheBytes: int64(4 * app.GiB), Log: log})
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, store.Close()) })
	catalog := statetest.Catalog(t)
	manager, err := hibernate.New(t.Context(), hibernate.Config{
		Dir: data + "/apps", Node: "test", Host: vmtest.Host(t), Store: store, Catalog: catalog, Log: log,
		URL: func(name string) string { return "http://" + name + ".localhost" },
	})
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, manager.Close(context.Background())) })
	d, err := New(Config{Dir: data + "/deploy", Node: "test", Manager: manager, Store: store, Catalog: catalog, Log: log})
	check.OK(t, err)
	t.Cleanup(d.Close)
	return &rig{d, t, t.TempDir()}
}

// write takes pairs of a name and content. Content that starts with "#!" is a program.
func (r *rig) write(pairs ...string) {
	for ; len(pairs) > 0; pairs = pairs[2:] {
		name, mode := filepath.Join(r.dir, pairs[0]), os.FileMode(0o644)
		if strings.HasPrefix(pairs[1], "#!") {
			mode = 0o755
		}
		check.OK(r.t, os.MkdirAll(filepath.Dir(name), 0o755))
		check.OK(r.t, os.RemoveAll(name))
		check.OK(r.t, os.WriteFile(name, []byte(pairs[1]), mode))
	}
}

// request uploads the directory as it is now, as the app "shop".
func (r *rig) request(req source.Request) source.Request {
	template, err := source.Prepare(r.t.Context(), source.Options{Path: r.dir})
	check.OK(r.t, err)
	defer template.Close()
	req.Name, req.Plan = "shop", template.Plan()
	var upload bytes.Buffer
	check.OK(r.t, template.WriteBlobs(&upload, r.Missing(req.Scope(), req.Plan.Blobs())))
	check.OK(r.t, r.Receive(r.t.Context(), req.Scope(), &upload))
	return req
}

// deploy returns the progress too.
func (r *rig) deploy(req source.Request) (*app.Record, string) {
	r.t.Helper()
	var said bytes.Buffer
	rec, err := r.Deploy(r.t.Context(), r.request(req), &said)
	if err != nil {
		r.t.Fatalf("%v\n%s", err, &said)
	}
	return rec, said.String()
}

func (r *rig) sh(rec *app.Record, script string) string {
	r.t.Helper()
	var out bytes.Buffer
	status, err := r.Manager.Exec(r.t.Context(), rec.ID, "", app.Shell("exec 2>&1;"+script), guest.Stdio{Out: &out})
	if err != nil || status != 0 {
		r.t.Fatalf("%s: status %d, %v: %s", script, status, err, &out)
	}
	return strings.TrimSpace(out.String())
}

func want(t testing.TB, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

// onSay calls back when the progress has a text.
type onSay struct {
	text string
	do   func()
}

func (o onSay) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(o.text)) {
		o.do()
	}
	return len(p), nil
}
