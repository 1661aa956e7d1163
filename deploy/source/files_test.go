package source

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
)

func TestPrepare_HonoursIgnoreFilesLinksAndModes(t *testing.T) {
	dir := t.TempDir()
	files{
		"Torpor.toml": busybox + `include = ["dist", "build/*.js", ".env"]`,
		".gitignore":  "\ufeff*.log\r\n!keep.log\r\ndist/\r\nbuild\r\n", ".dockerignore": "docs\n!docs/api.md\n.*ignore",
		"a.log": "", "keep.log": "", "dist/deep/app.js": "", "dist/.env": "", "build/x.js": "", "build/x.o": "",
		"docs/api.md": "", "docs/other.md": "", "sub/.gitignore": "/secret", "sub/secret": "", "secret": "",
		".git/config": "", ".env": "", ".env.local": "", "sub/.env.test.local": "", ".env.example": "",
		"run.sh": "#!/bin/sh", "relative": "-> run.sh", "absolute": "-> " + dir + "/run.sh", "loop": "-> .",
	}.write(t, dir)
	plan := prepare(t, Options{Path: dir}).Plan()
	if got, want := names(plan), ".env.example absolute build/x.js dist/deep/app.js docs/api.md keep.log loop relative run.sh secret sub/.gitignore"; got != want {
		t.Errorf("uploads %s\n   want %s", got, want)
	}
	for _, f := range plan.Files {
		if f.Executable != (f.Path == "run.sh") || f.Link != map[string]string{"relative": "run.sh", "absolute": "/app/run.sh", "loop": "."}[f.Path] {
			t.Errorf("got %+v", f)
		}
	}
}

func TestPrepare_IgnoresWhatGitIgnores(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 30 {
		tree := files{"app/torpor.toml": busybox}
		for range 25 {
			tree["app/"+pick("", "a/", "b/", "a/b/", "b/a/", "a/a/b/")+pick("x", "y.o", "z.c", "#h", "s p")] = ""
		}
		for _, dir := range []string{"", "app/", "app/a/"} {
			for range 3 {
				tree[dir+".gitignore"] += pick("", "", "!") + pick("", "", "/", "**/", "a/", "app/a/**/", "b/*/") +
					pick("x", "*.o", "[!x].c", `\#h`, "s p ", "b", "b/", "b/**", "?", "a/") + "\n"
			}
		}
		repository := tree.write(t, t.TempDir())
		dir := filepath.Join(repository, "app")
		runGit(t, repository, "init", "-q")
		files{"b/forced.o": ""}.write(t, dir)
		runGit(t, dir, "add", "-f", "b/forced.o")
		want := strings.FieldsFunc(runGit(t, dir, "ls-files", "-z", "-co", "--exclude-standard"), func(r rune) bool { return r == 0 })
		want = slices.DeleteFunc(want, func(name string) bool { return name == app.ConfigFile })
		slices.Sort(want)
		if got := names(prepare(t, Options{Path: dir}).Plan()); got != strings.Join(want, " ") {
			t.Fatalf("with %q, %q, %q\nuploads %s\ngit has %s", tree[".gitignore"], tree["app/.gitignore"], tree["app/a/.gitignore"], got, strings.Join(want, " "))
		}
	}
}

func TestPrepare_RefusesATooLargeTemplateWithoutReadingIt(t *testing.T) {
	dir := files{"torpor.toml": busybox, "huge": ""}.write(t, t.TempDir())
	check.OK(t, os.Truncate(filepath.Join(dir, "huge"), 1<<40))
	if _, err := Prepare(t.Context(), Options{Path: dir}); !errors.Is(err, errTooLarge) {
		t.Fatal(err)
	}
}

func TestPrepare_SeesAChangeThatKeepsSizeAndTime(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	dir := files{"torpor.toml": busybox, "f": "one"}.write(t, t.TempDir())
	name, then := filepath.Join(dir, "f"), time.Unix(1e9, 0)
	check.OK(t, os.Chtimes(name, then, then))
	var first string
	for len(hashCache(dir).load()) == 0 { // until the file is old enough to be remembered
		time.Sleep(settled / 4)
		first = prepare(t, Options{Path: dir}).Plan().Files[0].SHA256
	}
	check.OK(t, errors.Join(os.WriteFile(name, []byte("two"), 0), os.Chtimes(name, then, then)))
	template := prepare(t, Options{Path: dir})
	if second := template.Plan().Files[0].SHA256; second == first || string(uploaded(t, template)[second]) != "two" {
		t.Error("the old digest was used")
	}
}

func TestPrepare_FetchesARefOfAGitURL(t *testing.T) {
	repository := files{"web/torpor.toml": busybox, "web/old": ""}.write(t, filepath.Join(t.TempDir(), "shop"))
	runGit(t, repository, "init", "-q")
	runGit(t, repository, "add", ".")
	runGit(t, repository, "commit", "-qm", "one")
	runGit(t, repository, "tag", "v1")
	runGit(t, repository, "mv", "web/old", "web/new")
	runGit(t, repository, "commit", "-qm", "two")
	clone := t.TempDir()
	runGit(t, clone, "clone", "-q", repository, ".")
	origin := prepare(t, Options{Path: clone + "/web"}).Plan().Origin
	for fragment, want := range map[string]string{"#v1:web": "old", "#:web": "new", "#" + runGit(t, repository, "rev-parse", "v1") + ":web": "old"} {
		plan := prepare(t, Options{Path: "file://" + repository + fragment}).Plan()
		if names(plan) != want || plan.Config.Name != "web" || plan.Origin != origin {
			t.Errorf("%s gave %+v; a clone's origin is %s", fragment, plan, origin)
		}
	}
	for fragment, want := range map[string]string{"#nope": "the ref after #", "#v1:../..": "has no directory"} {
		if _, err := Prepare(t.Context(), Options{Path: "file://" + repository + fragment}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v", fragment, err)
		}
	}
}

func TestOrigin_IsOneForAllURLsOfARepository(t *testing.T) {
	for _, remote := range []string{"git@example.test:Acme/shop.git", "https://ci:token@example.test/acme/shop", "ssh://git@example.test:22/acme/shop.git/"} {
		if got := repositoryOf(remote); got != "example.test/acme/shop" {
			t.Errorf("%s gave %s", remote, got)
		}
	}
}
