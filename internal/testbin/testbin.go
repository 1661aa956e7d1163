// Package testbin builds the programs that tests run.
//
// TORPOR_BIN, TORPOR_INIT and TORPOR_TEST_APP name programs to use instead of building them.
// TORPOR_TEST_RACE=1 builds torpor with the race detector.
package testbin

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"torpor/internal/check"
)

// Each of these returns the path of a program.
var (
	Torpor = program("TORPOR_BIN", "cmd/torpor", nil, fmt.Sprint("-race=", os.Getenv("TORPOR_TEST_RACE") != ""))
	Init   = program("TORPOR_INIT", "cmd/torpor-init", forGuests, "-ldflags=-s -w")
	App    = program("TORPOR_TEST_APP", "e2e/testdata/app", forGuests, "-ldflags=-s -w")
)

var forGuests = []string{"CGO_ENABLED=0"}

func program(variable, pkg string, env []string, flag string) func(testing.TB) string {
	find := sync.OnceValues(func() (string, error) {
		if path := os.Getenv(variable); path != "" {
			return filepath.Abs(path)
		}
		return build(pkg, env, flag)
	})
	return func(t testing.TB) string {
		t.Helper()
		return check.Get(find())(t)
	}
}

// build writes into the module's bin directory, where later runs find the program up to date.
func build(pkg string, env []string, flag string) (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	dir := filepath.Join(filepath.Dir(string(module)), "bin", "test")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(dir, filepath.Base(pkg))
	// Packages are tested side by side, and one must not read what another is writing.
	cmd := exec.Command("flock", path+".lock", "go", "build", "-buildvcs=false", "-trimpath", flag, "-o", path, "torpor/"+pkg)
	cmd.Env = append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, output)
	}
	return path, nil
}
