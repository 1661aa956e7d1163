package deploy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/internal/check"
	"torpor/seeds"
)

func TestResolve_TakesTheFileThenTheImageThenTheDefaults(t *testing.T) {
	c, err := resolve(&source.Plan{
		Config: app.Config{
			Image: "web", Command: app.Command{"serve"}, Env: map[string]string{"A": "file"}, Volumes: []app.Volume{{Name: "mine", Path: "/data/"}},
			Services: []app.Service{{Name: "db", Image: "db"}, {Name: "worker", Command: app.Command{"work"}}},
		},
		Images: map[string]source.Image{
			app.RootFile: {
				Entrypoint: []string{"init"}, Cmd: []string{"help"}, Env: []string{"A=image", "PATH=/x=y"}, User: "web", Workdir: "/srv",
				Ports: []int{22, 80}, Volumes: []string{"/data/sub", "/var/a-b", "/var/a/b"},
			},
			"service-db": {Cmd: []string{"db"}, Ports: []int{5432}, Volumes: []string{"/var/lib/db"}},
		},
	})
	check.OK(t, err)
	var volumes []string
	for _, v := range c.AllVolumes() {
		volumes = append(volumes, v.Name+":"+v.Path)
	}
	db, worker := c.Services[0], c.Services[1]
	got := fmt.Sprintln(c.Command, c.Env, c.User, c.Workdir, c.Port, volumes) +
		fmt.Sprintln(db.Command, db.Port, db.Workdir) + fmt.Sprintln(worker.Command, worker.Env, worker.User, worker.Workdir)
	want := "[init serve] map[A:file PATH:/x=y] web /srv 80 [mine:/data var-a-b:/var/a-b var-a-b-" + digestOf("/var/a/b")[:8] + ":/var/a/b db-var-lib-db:/var/lib/db]\n" +
		"[db] 5432 /\n[work] map[A:image PATH:/x=y] web /srv\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestRedactor_HidesSecretsHoweverTheyAreCut(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 200 {
		var shown bytes.Buffer
		r := newRedactor(&shown, map[string]string{"A": "hunter2", "B": "hunter2-long", "KEY": "line one\nline two", "C": "1"})
		for text := "1 hunter2-long hunhunter2 line two. hunt"; text != ""; {
			n := 1 + random.IntN(min(len(text), 9))
			_, _ = r.Write([]byte(text[:n]))
			text = text[n:]
		}
		if check.OK(t, r.Flush()); shown.String() != "1 *** hun*** ***. hunt" {
			t.Fatal(&shown)
		}
	}
}

type signal chan struct{}

func (s signal) Write(p []byte) (int, error) { close(s); return len(p), nil }

func TestTurns_GoInOrderPastThoseWhoGiveUp(t *testing.T) {
	var line turns
	first, err := line.take(t.Context(), "shop", newOutput(nil))
	check.OK(t, err)
	var order []int
	var all sync.WaitGroup
	for i := range 6 {
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		waiting, left := make(signal), make(signal)
		all.Go(func() {
			defer close(left)
			if done, err := line.take(ctx, "shop", newOutput(waiting)); err == nil {
				order = append(order, i)
				done()
			}
		})
		if <-waiting; i%3 == 1 {
			giveUp()
			<-left
		}
	}
	first()
	if all.Wait(); !slices.Equal(order, []int{0, 2, 3, 5}) || len(line.last) > 0 {
		t.Errorf("the order was %v, and %v is left", order, line.last)
	}
}

func TestBlobs_AreVerifiedAndKeptApart(t *testing.T) {
	dir, store := t.TempDir(), blobs{t.TempDir(), func() error { return nil }}
	for name, content := range map[string]string{"torpor.toml": `command = ["x"]`, "a": "one", "b": "two"} {
		check.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	template, err := source.Prepare(t.Context(), source.Options{Path: dir})
	check.OK(t, err)
	defer template.Close()
	digests := []string{template.Plan().Files[0].SHA256, template.Plan().Files[1].SHA256}
	check.OK(t, os.WriteFile(filepath.Join(dir, "b"), []byte("changed"), 0o600))
	var upload bytes.Buffer
	check.OK(t, template.WriteBlobs(&upload, digests))

	if err := store.Receive(t.Context(), "../shop", &upload); !errors.Is(err, app.ErrInvalid) {
		t.Errorf("a path as the scope gave %v", err)
	}
	if err := store.Receive(t.Context(), "shop", &upload); !errors.Is(err, app.ErrInvalid) || !strings.Contains(err.Error(), "changed while") {
		t.Errorf("a changed file gave %v", err)
	}
	kept, _ := filepath.Glob(store.path("shop", "*"))
	if missing := store.Missing("shop", digests); !slices.Equal(missing, digests[1:]) || len(kept) != 1 {
		t.Errorf("it lacks %v and has %v", missing, kept)
	}
	if asked := append(digests, "../shop/"+digests[0]); !slices.Equal(store.Missing("blog", asked), asked) {
		t.Error("another app can tell what this one uploaded")
	}
}

func TestSweep_BoundsFilesByAgeAndSize(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	for name, age := range map[string]time.Duration{"in-use": 0, "in-use-too": time.Hour, "recent": day, "older": 2 * day, "ancient": 40 * day, "asked-for": 40 * day} {
		check.OK(t, os.WriteFile(filepath.Join(dir, name), make([]byte, 8*app.KiB), 0o600))
		check.OK(t, os.Chtimes(filepath.Join(dir, name), now, now.Add(-age)))
	}
	check.OK(t, markUsed(filepath.Join(dir, "asked-for")))
	for _, c := range []struct {
		limit app.Size
		want  string
	}{{app.GiB, "asked-for in-use in-use-too older recent"}, {32 * app.KiB, "asked-for in-use in-use-too recent"}, {1, "asked-for in-use in-use-too"}} {
		check.OK(t, sweepFiles(dir, now, keepBuilds, c.limit))
		left, _ := filepath.Glob(dir + "/*")
		if got := strings.ReplaceAll(strings.Join(left, " "), dir+"/", ""); got != c.want {
			t.Errorf("within %s it kept %s", c.limit, got)
		}
	}
}

func TestSweep_DropsUnusedCachesAndNoTemplate(t *testing.T) {
	store, err := seeds.Open(t.Context(), seeds.Config{Location: t.TempDir(), CacheDir: t.TempDir()})
	check.OK(t, err)
	defer store.Close()
	id, _, err := store.Put(t.Context(), seeds.Image{})
	check.OK(t, err)
	d := &Deployer{Config: Config{Store: store}}
	for _, ref := range []string{mainRefs + "shop", previewRefs + "shop-pr-1"} {
		d.writeCache(t.Context(), ref, map[string]disk{app.RootFile: {Manifest: id}})
	}
	check.OK(t, d.publishTemplate(t.Context(), &app.Record{Name: "shop", Release: app.Release{ReleaseNote: app.ReleaseNote{Generation: string(id)}}}, true))
	for days, want := range []int{2, 1, 0} {
		check.OK(t, d.sweepRefs(t.Context(), time.Now().Add(time.Duration(days)*20*day)))
		refs, err := store.Refs(t.Context(), buildRefs)
		check.OK(t, err)
		if templates, _ := d.Templates(t.Context()); len(refs) != want || len(templates) != 1 {
			t.Errorf("after %d days there are %v and %v", days*20, refs, templates)
		}
	}
}

func TestRefs_OfFormatOneOpenAndNewerOnesAreRefused(t *testing.T) {
	data, err := os.ReadFile("testdata/current-1.json")
	check.OK(t, err)
	c, err := decodeRef[current]("x", data)
	if err != nil || c.App != "abc" || c.Release.Generation != "5f2b" || c.Release.Config.Memory != 256*app.MiB {
		t.Errorf("got %+v, %v", c, err)
	}
	data, err = os.ReadFile("testdata/cache-1.json")
	check.OK(t, err)
	if cached, err := decodeRef[cache]("x", data); err != nil || !reflect.DeepEqual(cached.Slots, map[string]disk{"root": {"5f2b", "root", "aa", "bb"}}) {
		t.Errorf("got %+v, %v", cached, err)
	}
	if _, err := decodeRef[current]("x", []byte(`{"format": 2, "value": []}`)); !strings.Contains(fmt.Sprint(err), "newer Torpor") {
		t.Error(err)
	}
}

func TestFindGeneration(t *testing.T) {
	rec := &app.Record{Name: "shop"}
	for _, generation := range []string{"aa1", "aa2", "bb", "bb"} { // the last two differ by their variables
		rec.History, rec.Release.Generation = append(rec.History, app.ReleaseNote{Generation: generation}), generation
	}
	for prefix, want := range map[string]string{"": "aa2", "aa1": "aa1", "b": "bb", "aa": "several", "c": "no generation"} {
		if got, err := findGeneration(rec, prefix); !strings.Contains(fmt.Sprint(got, err), want) {
			t.Errorf("%q gave %s, %v", prefix, got, err)
		}
	}
}
