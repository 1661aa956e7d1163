package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"torpor/app"
)

var errNoCommand = errors.New(`found nothing to run: put command = ["./server"] in torpor.toml, or add a Dockerfile, Procfile, package.json, requirements.txt, go.mod or index.html`)

// detect fills in what torpor.toml leaves open from what the directory holds, and says so.
func (t *Template) detect(ctx context.Context) error {
	c := &t.plan.Config
	if len(c.Command) > 0 && strings.HasPrefix(c.Command[0], "./") && len(c.Build) == 0 {
		c.Include = append(c.Include, literal(c.Command[0])) // a compiled program is usually in .gitignore
	}
	kind, err := t.recognise(ctx)
	if err == nil && c.Static != "" {
		err = t.serveStatic()
	}
	if err == nil && len(c.Command) == 0 && c.Image == "" && c.Dockerfile == "" {
		err = errNoCommand
	}
	if err != nil {
		return app.Mark(app.ErrInvalid, err)
	}
	c.Function, c.Static = "", ""
	if kind != "" {
		t.say("Detected %s", kind)
		t.sayList("packages", c.Packages)
		t.sayList("build", c.Build)
		t.sayList("command", c.Command)
		if c.Release != "" {
			t.say("  release = %q", c.Release)
		}
	}
	return nil
}

func (t *Template) sayList(key string, values []string) {
	if len(values) == 0 {
		return
	}
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = fmt.Sprintf("%q", value)
	}
	t.say("  %s = [%s]", key, strings.Join(quoted, ", "))
}

// hasBase is also true for `packages = []`, which asks for busybox.
func hasBase(c *app.Config) bool { return c.Image != "" || c.Packages != nil || c.Dockerfile != "" }

// recognise returns what it took the template for, or "" if there was nothing to decide.
func (t *Template) recognise(ctx context.Context) (kind string, err error) {
	c := &t.plan.Config
	if c.Function != "" {
		return t.function(ctx)
	}
	if c.Image != "" || c.Dockerfile != "" || c.Static != "" && len(c.Build) == 0 {
		return "", nil
	}
	if dockerfile := t.first("Dockerfile", "Containerfile", "dockerfile"); dockerfile != "" && !hasBase(c) && c.Static == "" {
		c.Dockerfile = dockerfile
		return "a " + dockerfile, nil
	}
	commandGiven := len(c.Command) > 0 || c.Static != ""
	with := ""
	if !commandGiven && t.first("Procfile") != "" {
		if err := t.procfile(); err != nil {
			return "", err
		}
		kind, with = "a Procfile", " with a Procfile"
	}
	switch {
	case hasBase(c):
	case t.first("manage.py") != "": // before Node, as such projects often have a package.json for their assets
		return "Django" + with, t.python()
	case t.first("go.mod") != "" && !commandGiven:
		return "Go" + with, t.goModule(ctx)
	case t.first("package.json") != "":
		return "Node" + with, t.node()
	case t.first("requirements.txt", "pyproject.toml") != "" || t.first(pythonMains...) != "":
		return "Python" + with, t.python()
	case t.first("server.js") != "":
		return "Node" + with, t.node()
	case len(c.Command) == 0 && c.Static == "":
		if index := t.first("index.html", "public/index.html", "dist/index.html", "_site/index.html"); index != "" {
			c.Static = path.Dir(index)
			return "a static site", nil
		}
	}
	return kind, nil
}

func (t *Template) procfile() error {
	text, err := t.readText("Procfile")
	if err != nil {
		return err
	}
	c := &t.plan.Config
	for line := range strings.Lines(text) {
		process, command, found := strings.Cut(line, ":")
		process, command = strings.ToLower(strings.TrimSpace(process)), strings.TrimSpace(command)
		switch {
		case !found || command == "" || strings.HasPrefix(process, "#"):
		case process == "web":
			c.Command = app.Shell(command)
		case process == "release":
			c.Release = cmp.Or(c.Release, command)
		default:
			t.say("Note: the Procfile's %q is not started; add it to [[services]] in torpor.toml to run it", process)
		}
	}
	if len(c.Command) == 0 {
		return errors.New("the Procfile has no `web:` line: add one, or set command in torpor.toml")
	}
	return nil
}

// defaultEnv sets a variable unless torpor.toml does.
func (t *Template) defaultEnv(name, value string) {
	c := &t.plan.Config
	if c.Env == nil {
		c.Env = map[string]string{}
	}
	if _, set := c.Env[name]; !set {
		c.Env[name] = value
	}
}

// defaultCommand sets the command unless something else says what is served.
func (t *Template) defaultCommand(command app.Command) {
	if c := &t.plan.Config; len(c.Command) == 0 && c.Static == "" {
		c.Command = command
	}
}
