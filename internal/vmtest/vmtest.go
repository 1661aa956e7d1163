// Package vmtest gives tests real VMs.
package vmtest

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"torpor/internal/check"
	"torpor/internal/testbin"
	"torpor/internal/testenv"
	"torpor/runtime"
)

// Main is the body of the TestMain of a package that runs VMs.
func Main(m *testing.M) {
	runtime.RunHelper()
	testenv.Main(m)
}

// Config describes a Host in a new directory, with the VMM that TORPOR_VMM names.
func Config(t testing.TB) runtime.Config {
	t.Helper()
	return runtime.Config{
		Dir:  filepath.Join(t.TempDir(), "run"),
		VMM:  os.Getenv("TORPOR_VMM"),
		Init: testbin.Init(t),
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
	host := check.Get(runtime.NewHost(t.Context(), cfg))(t)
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
