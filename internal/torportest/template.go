package torportest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/check"
	"torpor/internal/testbin"
)

// Template returns a new directory that holds e2e/testdata/app as ./app, and a torpor.toml
// made of config, with a command and a small memory unless config sets them.
func Template(t testing.TB, config string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "template")
	binary, err := os.ReadFile(testbin.App(t))
	check.OK(t, err)
	check.OK(t, os.Mkdir(dir, 0o755))
	check.OK(t, os.WriteFile(filepath.Join(dir, "app"), binary, 0o755))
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
	check.OK(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}
