// Package layout holds the direction of imports, as docs/architecture.md gives it.
package layout

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A package imports only from its own tree and from lower layers.
var layers = [][]string{
	{"cmd", "e2e"},
	{"loadtest"},
	{"gateway"},
	{"deploy"},
	{"cluster"},
	{"hibernate"},
	{"runtime"},
	{"state"},
	{"app"},
	{"overlay", "uffd", "seeds"},
}

func layerOf(pkg string) (top string, layer int) {
	top, _, _ = strings.Cut(pkg, "/")
	return top, slices.IndexFunc(layers, func(l []string) bool { return slices.Contains(l, top) })
}

func TestImportsPointDown(t *testing.T) {
	module, checked := os.DirFS("../.."), 0
	err := fs.WalkDir(module, ".", func(name string, _ fs.DirEntry, err error) error {
		from, fromLayer := layerOf(name)
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || from == "internal" || from == "examples" {
			return err
		}
		if fromLayer < 0 {
			t.Errorf("%s is in no layer", name)
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join("../..", name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			pkg, ours := strings.CutPrefix(imported, "torpor/")
			to, toLayer := layerOf(pkg)
			if !ours || to == from || to == "internal" {
				continue
			}
			if checked++; toLayer <= fromLayer {
				t.Errorf("%s imports %s, which is not below it", name, imported)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}
