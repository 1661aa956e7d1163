package source

import (
	"encoding/json"
	"fmt"
	"strings"

	"torpor/app"
)

type packageJSON struct {
	Main            string            `json:"main"`
	Scripts         map[string]string `json:"scripts"`
	Dependencies    map[string]string `json:"dependencies"`
	DevDependencies map[string]string `json:"devDependencies"`
	Workspaces      json.RawMessage   `json:"workspaces"`
}

func (t *Template) node() error {
	var pkg packageJSON
	if t.first("package.json") != "" {
		text, err := t.readText("package.json")
		if err != nil {
			return err
		}
		if err := json.Unmarshal([]byte(text), &pkg); err != nil {
			return fmt.Errorf("package.json: %w", err)
		}
	}
	c := &t.plan.Config
	if c.Build == nil {
		if len(pkg.Dependencies)+len(pkg.DevDependencies)+len(pkg.Workspaces) > 0 {
			c.Build = []string{t.nodeInstall()}
			t.omit = append(t.omit, "node_modules/")
		}
		if pkg.Scripts["build"] != "" {
			c.Build = append(c.Build, "npm run build")
		}
	}
	start := pkg.Scripts["start"]
	switch main := t.first("server.js", pkg.Main, "index.js", "app.js"); {
	case strings.HasPrefix(start, "node ") && pkg.Scripts["prestart"] == "":
		t.defaultCommand(app.Shell(start)) // npm would stay in memory for nothing
	case start != "":
		t.defaultCommand(app.Command{"npm", "start"})
	case len(c.Command) == 0 && c.Static == "" && pkg.Scripts["build"] != "" && t.first("index.html") != "":
		c.Static = "dist"
	case main != "":
		t.defaultCommand(app.Command{"node", main})
	}
	if !hasBase(c) {
		t.defaultEnv("PATH", app.Dir+"/node_modules/.bin:"+SearchPath)
		c.Packages = []string{"nodejs"}
		if len(c.Build) > 0 || strings.Contains(strings.Join(c.Command, " ")+c.Release, "np") {
			c.Packages = append(c.Packages, "npm")
		}
	}
	return nil
}

// nodeInstall includes development dependencies whatever NODE_ENV is, as builds need them.
func (t *Template) nodeInstall() string {
	switch t.first("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock") {
	case "":
		return "npm install --include=dev"
	case "pnpm-lock.yaml":
		return "npx --yes pnpm@9 install --frozen-lockfile --prod=false"
	case "yarn.lock":
		return "npx --yes yarn@1 install --frozen-lockfile --production=false"
	}
	return "npm ci --include=dev"
}
