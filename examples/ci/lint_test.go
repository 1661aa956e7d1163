package ci

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// actionlint also finds untrusted text, such as a branch's name, that would reach a shell.
func TestGitHubExample_PassesActionlintWhereItIsCopiedTo(t *testing.T) {
	if _, err := exec.LookPath("actionlint"); err != nil {
		t.Skip("needs actionlint, from conda-forge")
	}
	repository := t.TempDir()
	workflow, err := os.ReadFile("github-workflow.yml")
	if err := errors.Join(err,
		os.Mkdir(filepath.Join(repository, ".git"), 0o755),
		os.CopyFS(filepath.Join(repository, ".github/actions/torpor"), os.DirFS("action")),
		os.Mkdir(filepath.Join(repository, ".github/workflows"), 0o755),
		os.WriteFile(filepath.Join(repository, ".github/workflows/preview.yml"), workflow, 0o644),
	); err != nil {
		t.Fatal(err)
	}
	lint := exec.Command("actionlint")
	lint.Dir = repository
	if out, err := lint.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
