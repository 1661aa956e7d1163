package firecracker_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/check"
	"torpor/runtime/firecracker"
)

func TestNew_FindsARelease(t *testing.T) {
	for name, c := range map[string]struct {
		programs     []string
		named, says  string
		version, err string
	}{
		"on PATH":             {programs: []string{"firecracker", "jailer"}, says: "Firecracker v1.16.1", version: "1.16.1/"},
		"as it is unpacked":   {programs: []string{"firecracker-v2.0.0-x86_64", "jailer-v2.0.0-x86_64"}, named: "firecracker-v2.0.0-x86_64", says: "Firecracker v2.0.0", version: "2.0.0/"},
		"without its jailer":  {programs: []string{"firecracker"}, says: "Firecracker v1.16.1", err: "no jailer"},
		"too old":             {programs: []string{"firecracker", "jailer"}, says: "Firecracker v1.7.0", err: "1.13 or later"},
		"another program":     {programs: []string{"firecracker", "jailer"}, says: "hello", err: "does not give a Firecracker version"},
		"named but not there": {programs: []string{"firecracker", "jailer"}, named: "missing", err: "no such file"},
		"not installed":       {err: firecracker.ErrNotInstalled.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for _, program := range c.programs {
				check.OK(t, os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\necho "+c.says), 0o755))
			}
			t.Setenv("PATH", dir)
			t.Setenv(firecracker.Variable, "")
			if c.named != "" {
				t.Setenv(firecracker.Variable, filepath.Join(dir, c.named))
			}
			driver, err := firecracker.New(t.Context())
			if c.err == "" {
				if check.OK(t, err); !strings.HasPrefix(driver.Identity().Version, c.version) {
					t.Errorf("identity %+v", driver.Identity())
				}
			} else if err == nil || !strings.Contains(err.Error(), c.err) || errors.Is(err, firecracker.ErrNotInstalled) != (c.programs == nil) {
				t.Errorf("got %v, want %q", err, c.err)
			}
		})
	}
}
