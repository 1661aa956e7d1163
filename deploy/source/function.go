package source

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"torpor/app"
)

// The servers that call a function's handler.
var (
	//go:embed shims/serve.mjs
	nodeShim string
	//go:embed shims/serve.py
	pythonShim string
	//go:embed shims/serve.go.txt
	goShim string
)

var esModule = regexp.MustCompile(`(?m)^\s*export\s`)

// function wraps Config.Function in a server.
func (t *Template) function(ctx context.Context) (kind string, err error) {
	c := &t.plan.Config
	file := path.Clean(c.Function)
	if c.Dockerfile != "" {
		return "", errors.New("function and dockerfile exclude each other: keep one")
	}
	language := strings.ToLower(path.Ext(file))
	if !strings.Contains(".js .mjs .cjs .py .go ", language+" ") || language == "" {
		return "", fmt.Errorf("%s is no .js, .mjs, .cjs, .py or .go file: give a function's file, or a directory", file)
	}
	code, err := os.ReadFile(t.path(file))
	if err != nil {
		return "", fmt.Errorf("function: %w", err)
	}
	c.Include = append(c.Include, literal(file))
	switch language {
	case ".go":
		c.Command = app.Command{app.Dir + "/.torpor/serve"}
		return "a Go function", t.goFunction(ctx, file, code)
	case ".py":
		c.Command = app.Command{"python3", app.Dir + "/.torpor/serve.py", path.Join(app.Dir, file)}
		return "a Python function", errors.Join(t.generate(".torpor/serve.py", pythonShim), t.python())
	}
	if language == ".js" && t.first("package.json") == "" && esModule.Match(code) {
		err = t.generate("package.json", `{"type": "module"}`)
	}
	c.Command = app.Command{"node", app.Dir + "/.torpor/serve.mjs", path.Join(app.Dir, file)}
	return "a Node function", errors.Join(err, t.generate(".torpor/serve.mjs", nodeShim), t.node())
}

// goFunction compiles the file as part of a main package, whatever package it declares.
func (t *Template) goFunction(ctx context.Context, file string, code []byte) error {
	parsed, err := parser.ParseFile(token.NewFileSet(), file, code, parser.PackageClauseOnly)
	if err != nil {
		return err
	}
	start := int(parsed.Name.Pos() - parsed.FileStart)
	renamed := fmt.Sprintf("//line %s:1\n%smain%s", file, strings.TrimPrefix(string(code[:start]), "\ufeff"), code[start+len(parsed.Name.Name):])
	handler, shim, out := filepath.Join(t.temp, "handler.go"), filepath.Join(t.temp, "serve.go"), filepath.Join(t.temp, "serve")
	if err := errors.Join(os.WriteFile(handler, []byte(renamed), 0o600), os.WriteFile(shim, []byte(goShim), 0o600)); err != nil {
		return err
	}
	t.generated[".torpor/serve"] = out
	if err := t.goBuild(ctx, out, handler, shim); err != nil {
		return fmt.Errorf("%s must have func Handler(http.ResponseWriter, *http.Request) and no main: %w", file, err)
	}
	return nil
}
