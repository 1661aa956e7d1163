package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"torpor/app"
)

// Options say what to prepare.
type Options struct {
	// Path is a directory, one file that exports a handler, or a git URL with an optional
	// #REF or #REF:SUBDIRECTORY.
	Path string
	// BuildArgs and BuildSecrets are for a Dockerfile; `build` steps get a Request's.
	BuildArgs, BuildSecrets map[string]string
	// EnvFiles hold secrets, and are left out if they are in the template.
	EnvFiles []string
	Progress io.Writer
}

// Template is a prepared source. It must be closed.
type Template struct {
	options Options
	dir     string
	temp    string
	plan    Plan
	blobs   map[string]opener

	// What detection and the images decided about the upload.
	omit      []string               // gitignore patterns
	site      string                 // the directory of a static site
	keep      func(name string) bool // nil keeps all
	generated map[string]string      // name in the template -> file in temp
}

type opener func() (io.ReadCloser, error)

// Prepare reads a template, and runs what must run on the client: git, a Dockerfile's builder,
// the Go compiler. ctx must last until the blobs are written, as layers are pulled only then.
func Prepare(ctx context.Context, options Options) (*Template, error) {
	temp, err := os.MkdirTemp("", "torpor-deploy-")
	if err != nil {
		return nil, err
	}
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	t := &Template{
		options: options, temp: temp, plan: Plan{Version: PlanVersion},
		blobs: map[string]opener{}, generated: map[string]string{},
	}
	for _, step := range []func(context.Context) error{t.locate, t.detect, t.loadImages, t.listFiles} {
		if err = step(ctx); err != nil {
			break
		}
	}
	if err == nil {
		err = t.plan.Validate()
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Plan returns the description of the template.
func (t *Template) Plan() Plan { return t.plan }

// Close removes what Prepare made.
func (t *Template) Close() { _ = os.RemoveAll(t.temp) }

func (t *Template) say(format string, args ...any) {
	fmt.Fprintf(t.options.Progress, format+"\n", args...)
}

// locate finds the directory, its origin and its configuration.
func (t *Template) locate(ctx context.Context) error {
	given := cmp.Or(t.options.Path, ".")
	var name string
	var err error
	if isGitURL(given) {
		name, err = t.clone(ctx, given)
	} else {
		name, err = t.open(ctx, given)
	}
	if err != nil {
		return err
	}
	if t.plan.Config.Function == "" {
		if err := t.readConfig(); err != nil {
			return err
		}
	}
	t.plan.Config.Name = cmp.Or(t.plan.Config.Name, app.Slug(name, app.MaxName), "app")
	if t.plan.Config.Name == "torpor" {
		t.plan.Config.Name = "torpor-app"
	}
	return nil
}

// open takes a local directory or file, and returns what to name the app after.
func (t *Template) open(ctx context.Context, given string) (string, error) {
	absolute, err := filepath.Abs(given)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(absolute)
	if err != nil {
		return "", fmt.Errorf("%w: give a directory, a function's file or a git URL", err)
	}
	dir, file := absolute, ""
	if !info.IsDir() {
		dir, file = filepath.Dir(absolute), info.Name()
	}
	if t.dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", err
	}
	t.plan.Origin = localOrigin(ctx, t.dir)
	if file == "" || file == app.ConfigFile {
		return filepath.Base(dir), nil
	}
	t.plan.Origin += "/" + file
	t.plan.Config.Function = file
	t.keep = func(name string) bool { return name == file }
	return strings.TrimSuffix(file, filepath.Ext(file)), nil
}

func (t *Template) readConfig() error {
	entries, err := os.ReadDir(t.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.EqualFold(entry.Name(), app.ConfigFile) {
			t.omit = append(t.omit, "/"+entry.Name()) // so that a change of settings invalidates no build
			data, err := t.readSmall(entry.Name())
			if err == nil {
				t.plan.Config, err = app.ParseConfig(data)
			}
			return err
		}
	}
	return nil
}

// readSmall reads a file of settings, up to one byte more than DecodeText takes.
func (t *Template) readSmall(name string) ([]byte, error) {
	file, err := os.Open(t.path(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(app.MaxConfigSize)+1))
}

// readText reads a file of settings; a missing one is empty.
func (t *Template) readText(name string) (string, error) {
	data, err := t.readSmall(name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err == nil {
		data, err = app.DecodeText(data)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return string(data), nil
}

func (t *Template) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(t.dir, name)
}

// first returns the first of the names that the template has, or "".
func (t *Template) first(names ...string) string {
	for _, name := range names {
		if _, err := os.Stat(t.path(name)); err == nil && name != "" && (t.keep == nil || t.keep(name)) {
			return name
		}
	}
	return ""
}

// generate adds a file to the upload.
func (t *Template) generate(name, content string) error {
	t.generated[name] = filepath.Join(t.temp, "generated-"+filepath.Base(name))
	return os.WriteFile(t.generated[name], []byte(content), 0o600)
}
