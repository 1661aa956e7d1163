package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func open(t *testing.T, path, node, key string) *Dir {
	t.Helper()
	d, err := Open(path, node, key)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

func refused(t *testing.T, path, node, key, why string) {
	t.Helper()
	if _, err := Open(path, node, key); err == nil || !strings.Contains(err.Error(), why) {
		t.Errorf("got %v, want %q", err, why)
	}
}

func TestANewDirectoryIsPrivateAndKeepsItsNameAndKey(t *testing.T) {
	path := t.TempDir()
	first := open(t, path, "", "")
	if err := first.Commit(); err != nil {
		t.Fatal(err)
	}
	refused(t, path, "", "", "another server")
	first.Close()
	if second := open(t, path, "", ""); second.Node != first.Node || second.Key != first.Key {
		t.Errorf("%s became %s, or its key changed", first.Node, second.Node)
	}
	for _, name := range []string{"", keyFile} {
		if info, err := os.Stat(first.Path(name)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", first.Path(name), info, err)
		}
	}
}

func TestAUsedDirectoryRefusesAnotherNameKeyOrFormat(t *testing.T) {
	path, key := t.TempDir(), strings.Repeat("ab", 32)
	if err := os.CopyFS(path, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	refused(t, path, "second", key, `belong to the node "first"`)
	refused(t, path, "", strings.Repeat("cd", 32), "not the one")
	refused(t, path, "", "", "is missing")
	d := open(t, path, "", strings.ToUpper(key)+"\r\n")
	if d.Close(); d.Node != "first" {
		t.Errorf("the node is %q", d.Node)
	}
	if err := os.WriteFile(filepath.Join(path, identityFile), []byte(`{"format":2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	refused(t, path, "", key, "newer Torpor")
}
