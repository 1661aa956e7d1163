package deploy

import (
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	"torpor/deploy/source"
)

// installer is a package manager's command whose result depends only on some of the files.
type installer struct {
	command *regexp.Regexp
	// inputs matches the paths that it reads, and those that it would overwrite.
	inputs *regexp.Regexp
	// readsMore reports whether an input makes it read the app's code after all.
	readsMore func(command, name string, read func() []byte) bool
}

// words are options and package names, and never a path, a variable or a redirection.
const words = `(?: +[-@\w][-@\w=.,:+]*| +@[-\w.]+/[-@\w.]+)*`

const (
	pipList = ` +-[rc] +(?:[\w./-]*(?:requirements|constraints)[\w.-]*|requirements/[\w.-]+)\.txt`
	pipWord = ` +(?:--(?:no-[-a-z]+|upgrade|user|system|quiet|require-hashes|prefer-binary|break-system-packages)|-[Uq]|[a-zA-Z][-\w]*(?:==[\w.]+)?)`
)

var pipInputs = regexp.MustCompile(`(?:^|/)(?:(?:[^/]*(?:requirements|constraints)[^/]*|requirements/[^/]+)\.txt$|\.?venv/)`)

var installers = []installer{
	{
		regexp.MustCompile(`^(?:npx (?:--yes|-y) )?(?:(?:npm|pnpm|yarn|bun)(?:@[\w.]+)? +(?:ci|install|i)` + words + `|yarn(?: +-[-\w=]+)*)$`),
		regexp.MustCompile(`(?:^|/)(?:(?:package(?:-lock)?\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-[a-z]+\.yaml|bun\.lockb?|bunfig\.toml|binding\.gyp|\.(?:npmrc|yarnrc|yarnrc\.yml|pnpmfile\.cjs)|[^/]+\.tgz)$|(?:node_modules|patches|\.yarn)/)`),
		nodeReadsMore,
	},
	{
		regexp.MustCompile(`^(?:python3? -m |uv |[\w./]*/)?pip3? +install(?:` + pipList + `|` + pipWord + `)+$`),
		pipInputs, pipReadsMore,
	},
	{regexp.MustCompile(`^go mod download$`), regexp.MustCompile(`(?:^|/)go\.(?:mod|sum|work|work\.sum)$`), nil},
	{regexp.MustCompile(`^(?:(?:apt-get|apt|apk)` + words + `|corepack enable|python3? -m venv [\w./]+|cd [\w./-]+)$`), regexp.MustCompile(`^$`), nil},
}

var plainChain = regexp.MustCompile(`^[-@\w=.,:+/ ]+(?:&&[-@\w=.,:+/ ]+)+$`)

// splitSteps takes the dependency installs off the front of the build steps, and returns the
// files that they depend on. All other steps depend on every file.
func splitSteps(steps []string, files []source.File, read func(source.File) []byte) (installs, rest []string, inputs []source.File) {
	for i, step := range steps {
		parts := []string{step}
		if plainChain.MatchString(step) {
			parts = strings.Split(step, "&&")
		}
		var found []source.File
		pure, movesAway := 0, false
		for ; pure < len(parts); pure++ {
			part := strings.TrimSpace(parts[pure])
			more, ok := installInputs(part, files, read)
			if !ok {
				break
			}
			found = append(found, more...)
			movesAway = movesAway || strings.HasPrefix(part, "cd ")
		}
		switch {
		case pure == len(parts):
			installs, inputs = append(installs, step), append(inputs, found...)
		case pure == 0 || movesAway:
			return installs, steps[i:], inputs
		default: // "npm ci && npm run build" is two steps
			join := func(parts []string) string { return strings.TrimSpace(strings.Join(parts, "&&")) }
			return append(installs, join(parts[:pure])), slices.Concat([]string{join(parts[pure:])}, steps[i+1:]), append(inputs, found...)
		}
	}
	return installs, nil, inputs
}

func installInputs(command string, files []source.File, read func(source.File) []byte) (inputs []source.File, ok bool) {
	i := slices.IndexFunc(installers, func(tool installer) bool { return tool.command.MatchString(command) })
	if i < 0 {
		return nil, false
	}
	tool := installers[i]
	for _, f := range files {
		if tool.inputs.MatchString(f.Path) {
			if f.Link != "" || !f.IsDir() && tool.readsMore != nil && tool.readsMore(command, f.Path, func() []byte { return read(f) }) {
				return nil, false
			}
			inputs = append(inputs, f)
		}
	}
	return inputs, true
}

var (
	localDependency = regexp.MustCompile(`^(?:file:|link:|portal:|\.\.?/)`)
	// harmlessHook matches scripts that read none of the app's code.
	harmlessHook = regexp.MustCompile(`^(?:husky(?: install)?|patch-package)?$`)
)

// nodeReadsMore finds scripts that run at install time, and dependencies that are directories.
func nodeReadsMore(command, name string, read func() []byte) bool {
	if strings.Contains(name, "node_modules/") || path.Base(name) != "package.json" {
		return name == "binding.gyp"
	}
	var pkg struct{ Scripts, Dependencies, DevDependencies map[string]string }
	if json.Unmarshal(read(), &pkg) != nil {
		return true
	}
	for _, hook := range []string{"preinstall", "install", "postinstall", "prepare", "prepublish"} {
		if !harmlessHook.MatchString(pkg.Scripts[hook]) && !slices.Contains(strings.Fields(command), "--ignore-scripts") {
			return true
		}
	}
	for _, dependencies := range []map[string]string{pkg.Dependencies, pkg.DevDependencies} {
		for _, version := range dependencies {
			if localDependency.MatchString(version) {
				return true
			}
		}
	}
	return false
}

var (
	pipLocal  = regexp.MustCompile(`^(?:\.|/|-e|--editable|-f|--find-links|[\w-]+/)|file:|^[^:]*\.(?:whl|tar\.gz|zip)\b`)
	pipNested = regexp.MustCompile(`^(?:-r|-c|--requirement|--constraint)[ =]*(\S+)`)
)

// pipReadsMore finds requirements that are local paths, or lists that are not among the inputs.
func pipReadsMore(_, name string, read func() []byte) bool {
	if strings.Contains(name, "venv/") {
		return false
	}
	text := read()
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		nested := pipNested.FindStringSubmatch(line)
		if pipLocal.MatchString(line) || nested != nil && !pipInputs.MatchString(path.Join(path.Dir(name), nested[1])) {
			return true
		}
	}
	return text == nil
}
