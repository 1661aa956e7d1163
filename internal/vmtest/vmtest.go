// Package vmtest gives tests real VMs.
package vmtest

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"torpor/internal/testenv"
	"torpor/runtime"
)

// Main is the body of the TestMain of a package that runs VMs.
func Main(m *testing.M) {
	runtime.RunHelper()
	testenv.Main(m)
}

// buildInit builds into the module's bin directory, where later runs find it up to date.
var buildInit = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("TORPOR_INIT"); path != "" {
		return path, nil
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	path := filepath.Join(filepath.Dir(string(module)), "bin", "test", "torpor-init")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	// Packages are tested side by side, and one must not read what another is writing.
	build := exec.Command("flock", filepath.Dir(path), "go", "build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", path, "torpor/cmd/torpor-init")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build torpor-init: %w\n%s", err, out)
	}
	return path, nil
})

// Init returns the path of torpor-init: TORPOR_INIT, or else one built from this source.
func Init(t testing.TB) string {
	t.Helper()
	path, err := buildInit()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Config describes a Host in a new directory, with the VMM that TORPOR_VMM names.
func Config(t testing.TB) runtime.Config {
	t.Helper()
	return runtime.Config{
		Dir:  filepath.Join(t.TempDir(), "run"),
		VMM:  os.Getenv("TORPOR_VMM"),
		Init: Init(t),
		Log:  slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

// Host starts a Host that is closed when the test ends.
func Host(t testing.TB) *runtime.Host {
	t.Helper()
	return Open(t, Config(t))
}

// Open is Host, for a test that changes the Config.
func Open(t testing.TB, cfg runtime.Config) *runtime.Host {
	t.Helper()
	host, err := runtime.NewHost(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := host.Close(); err != nil {
			t.Error(err)
		}
	})
	// Where KVM fails, QEMU emulates, and a run that is meant to test KVM would pass without it.
	if want := os.Getenv("TORPOR_TEST_ACCEL"); want != "" && host.Identity().Accel != want {
		t.Fatalf("these tests must run on %s, and the host chose %+v", want, host.Identity())
	}
	return host
}
