package deploy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"torpor/deploy/source"
)

func TestSplitSteps_AnInstallDependsOnlyOnItsManifests(t *testing.T) {
	type tree = map[string]string
	node := tree{"package.json": `{"scripts": {"prepare": "husky"}}`, "package-lock.json": "", "web/package.json": "{}", ".npmrc": "", "index.js": ""}
	const manifests = ".npmrc package-lock.json package.json web/package.json"
	hooked := tree{"package.json": `{"scripts": {"postinstall": "prisma generate"}}`}
	for _, c := range []struct {
		steps []string
		tree  tree
		want  string // installs | the rest | inputs
	}{
		{[]string{"npm ci", "npm run build", "npm ci"}, node, "[npm ci] | [npm run build npm ci] | " + manifests},
		{[]string{"npm ci --include=dev && npm run build"}, node, "[npm ci --include=dev] | [npm run build] | " + manifests},
		{[]string{"apt-get update && apt-get install -y g++", "cd web && yarn"}, node, "[apt-get update && apt-get install -y g++ cd web && yarn] | [] | " + manifests},
		{[]string{"npx --yes pnpm@9 install --frozen-lockfile --prod=false"}, tree{}, "[npx --yes pnpm@9 install --frozen-lockfile --prod=false] | [] | "},
		{[]string{"cd web && npm ci && make"}, node, "[] | [cd web && npm ci && make] | "},
		{[]string{"npm ci && make || true"}, node, "[] | [npm ci && make || true] | "},
		{[]string{"npm install ./lib"}, node, "[] | [npm install ./lib] | "},
		{[]string{"npm ci"}, hooked, "[] | [npm ci] | "},
		{[]string{"npm ci --ignore-scripts"}, hooked, "[npm ci --ignore-scripts] | [] | package.json"},
		{[]string{"npm ci"}, tree{"package.json": `{"dependencies": {"a": "file:a"}}`}, "[] | [npm ci] | "},
		{
			[]string{"python3 -m pip install --no-cache-dir -r requirements/prod.txt"}, tree{"requirements/prod.txt": "-r base.txt\r\n", "requirements/base.txt": "flask==3", "a.py": ""},
			"[python3 -m pip install --no-cache-dir -r requirements/prod.txt] | [] | requirements/base.txt requirements/prod.txt",
		},
		{[]string{"pip install -r requirements.txt"}, tree{"requirements.txt": "flask\n-e ."}, "[] | [pip install -r requirements.txt] | "},
		{[]string{"pip install -r requirements.txt"}, tree{"requirements.txt": "-r more.in"}, "[] | [pip install -r requirements.txt] | "},
		{[]string{"pip install -r deps.txt"}, tree{"deps.txt": ""}, "[] | [pip install -r deps.txt] | "},
		{[]string{"pip install -r deps -r requirements.txt"}, tree{"deps": ""}, "[] | [pip install -r deps -r requirements.txt] | "},
		{[]string{"pip install ."}, tree{}, "[] | [pip install .] | "},
	} {
		var files []source.File
		for _, name := range slices.Sorted(maps.Keys(c.tree)) {
			files = append(files, source.File{Path: name, SHA256: "0"})
		}
		installs, rest, inputs := splitSteps(c.steps, files, func(f source.File) []byte { return []byte(c.tree[f.Path]) })
		var names []string
		for _, f := range inputs {
			names = append(names, f.Path)
		}
		if got := fmt.Sprint(installs, " | ", rest, " | ", strings.Join(names, " ")); got != c.want {
			t.Errorf(" got %s\nwant %s", got, c.want)
		}
	}
}
