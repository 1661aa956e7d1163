// Package torportest runs the real torpor program, for end-to-end tests. Their package's
// TestMain must be testenv.Main.
//
// TORPOR_BIN, TORPOR_INIT and TORPOR_TEST_APP name programs to use instead of building them.
// TORPOR_TEST_RACE=1 builds torpor with the race detector. TORPOR_VMM reaches the server.
package torportest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

var (
	torporProgram = program("TORPOR_BIN", "cmd/torpor", os.Getenv("TORPOR_TEST_RACE") != "")
	initProgram   = program("TORPOR_INIT", "cmd/torpor-init", false)
	appProgram    = program("TORPOR_TEST_APP", "e2e/testdata/app", false)
)

// Binary is the path of torpor.
func Binary(t testing.TB) string { return torporProgram(t) }

// Init is the path of torpor-init.
func Init(t testing.TB) string { return initProgram(t) }

func program(variable, pkg string, race bool) func(testing.TB) string {
	find := sync.OnceValues(func() (string, error) {
		if path := os.Getenv(variable); path != "" {
			return filepath.Abs(path)
		}
		return build(pkg, race)
	})
	return func(t testing.TB) string {
		t.Helper()
		path, err := find()
		must(t, err)
		return path
	}
}

// build keeps each checkout's programs in the user's cache, so that unchanged ones are not linked again.
func build(pkg string, race bool) (string, error) {
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "torpor-test", fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, here, race))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(dir, filepath.Base(pkg))
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", path)
	if pkg != "cmd/torpor" { // it runs in a guest
		cmd.Args, cmd.Env = append(cmd.Args, "-ldflags=-s -w"), append(os.Environ(), "CGO_ENABLED=0")
	}
	cmd.Args = append(cmd.Args, "torpor/"+pkg)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, output)
	}
	return path, nil
}

// Template returns a new directory that holds e2e/testdata/app as ./app, and a torpor.toml
// made of config, with a command and a small memory unless config sets them.
func Template(t testing.TB, config string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "template")
	binary, err := os.ReadFile(appProgram(t))
	must(t, err)
	must(t, os.Mkdir(dir, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "app"), binary, 0o755))
	top, _, _ := strings.Cut("\n"+config, "\n[")
	for _, setting := range [][2]string{{"command", `["./app"]`}, {"memory", `"128MiB"`}} {
		if !strings.Contains(top, "\n"+setting[0]+" =") {
			config = setting[0] + " = " + setting[1] + "\n" + config
		}
	}
	WriteFile(t, dir, "torpor.toml", config)
	return dir
}

// WriteFile puts a file in a directory, and returns its path.
func WriteFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
