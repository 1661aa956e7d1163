package source

import (
	"fmt"
	"path/filepath"
	"strings"

	"torpor/app"
)

var pythonMains = []string{"main.py", "app.py", "server.py"}

func (t *Template) python() error {
	c := &t.plan.Config
	t.omit = append(t.omit, "__pycache__/", "/.venv/", "/venv/")
	manifest, dependencies := t.first("requirements.txt", "pyproject.toml"), ""
	if manifest != "" {
		text, err := t.readText(manifest)
		if err != nil {
			return err
		}
		dependencies = strings.ToLower(text)
	}
	switch {
	case c.Build != nil || strings.TrimSpace(dependencies) == "":
	case manifest == "requirements.txt":
		c.Build = []string{"pip install -r requirements.txt"}
	case strings.Contains(dependencies, "dependencies"):
		c.Build = []string{"pip install ."}
	}
	if !hasBase(c) {
		c.Packages = []string{"python3", "python-is-python3"}
		if len(c.Build) > 0 {
			c.Packages = append(c.Packages, "python3-pip")
		}
	}
	t.defaultEnv("PYTHONUNBUFFERED", "1")
	t.pythonCommand(dependencies)
	return nil
}

// pythonCommand uses the server that the app depends on.
func (t *Template) pythonCommand(dependencies string) {
	uses := func(name string) bool { return strings.Contains(dependencies, name) }
	if t.first("manage.py") != "" {
		c := &t.plan.Config
		if len(c.Command) == 0 && c.Release == "" {
			c.Release = "python3 manage.py migrate --noinput"
		}
		if found, _ := filepath.Glob(filepath.Join(literal(t.dir), "*", "wsgi.py")); len(found) == 1 && uses("gunicorn") {
			t.defaultCommand(app.Command{"gunicorn", filepath.Base(filepath.Dir(found[0])) + ".wsgi"})
		}
		t.defaultCommand(app.Shell(`exec python3 manage.py runserver --noreload "0.0.0.0:$PORT"`))
		return
	}
	main := t.first(pythonMains...)
	if main == "" {
		return
	}
	module := strings.TrimSuffix(main, ".py")
	switch {
	case uses("uvicorn") || uses("fastapi["):
		t.defaultCommand(app.Shell(fmt.Sprintf(`exec uvicorn %s:app --host 0.0.0.0 --port "$PORT"`, module)))
	case uses("gunicorn"):
		t.defaultCommand(app.Command{"gunicorn", module + ":app"}) // it reads PORT
	case uses("flask"):
		t.defaultCommand(app.Shell(fmt.Sprintf(`exec flask --app %s run --host 0.0.0.0 --port "$PORT"`, module)))
	default:
		t.defaultCommand(app.Command{"python3", main})
	}
}
