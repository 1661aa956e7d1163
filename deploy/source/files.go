package source

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"golang.org/x/sys/unix"

	"torpor/app"
)

// neverUploaded holds history and secrets, at any depth, whatever `include` says.
var neverUploaded = []string{".git", ".env", ".env*.local"}

// neverUploadedHere returns patterns for the env files that are in the template.
func (t *Template) neverUploadedHere() (patterns []string) {
	for _, file := range t.options.EnvFiles {
		absolute, _ := filepath.Abs(file)
		resolved, _ := filepath.EvalSymlinks(absolute) // a pipe has no path, and is in no template
		if name, err := filepath.Rel(t.dir, resolved); err == nil && filepath.IsLocal(name) {
			patterns = append(patterns, "/"+literal(name))
		}
	}
	return patterns
}

// walker lists the files of a template that are uploaded.
type walker struct {
	*Template
	never, include, omitted rules
	docker                  *patternmatcher.PatternMatcher
	// above is the way from the top of the repository to the template; .gitignore rules start there.
	above []string
	// tracked holds what git has although it is ignored, and the directories on the way to it.
	tracked map[string]bool
	files   map[string]File
	stamps  map[string]stamp // of the regular files
	bytes   int64
}

// verdict is what a directory passes on to what is in it.
type verdict struct {
	gitignore                     rules
	included, omitted, gitignored bool
}

func (t *Template) listFiles(ctx context.Context) error {
	if t.plan.Config.Dockerfile != "" {
		return nil // the image has the files
	}
	start := time.Now()
	w, err := t.walkWith(ctx, t.plan.Config.Include)
	if err == nil && w.ignoresSite() {
		w, err = t.walkWith(ctx, append(t.plan.Config.Include, literal(t.site)))
	}
	if err != nil {
		return err
	}
	for name := range t.generated {
		if err := w.addRegular(name); err != nil {
			return err
		}
	}
	t.plan.Files = slices.SortedFunc(maps.Values(w.files), func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return t.hashFiles(ctx, w.stamps, start)
}

func (t *Template) walkWith(ctx context.Context, include []string) (*walker, error) {
	w := &walker{
		Template: t, files: map[string]File{}, stamps: map[string]stamp{}, tracked: map[string]bool{},
		never: parseRules(nil, slices.Concat(neverUploaded, t.neverUploadedHere())...), omitted: parseRules(nil, t.omit...),
	}
	for _, pattern := range include {
		w.include = append(w.include, parseRules(nil, "/"+strings.TrimPrefix(path.Clean(pattern), "/"))...)
	}
	inherited, err := w.readIgnoreFiles(ctx)
	if err != nil {
		return nil, err
	}
	return w, w.walk(ctx, nil, verdict{gitignore: inherited})
}

// ignoresSite tells a static site that is a build's output, and so is wanted whole, from one in
// which only some files are ignored.
func (w *walker) ignoresSite() bool {
	index := path.Join(w.site, "index.html")
	return w.site != "" && w.files[cmp.Or(w.first(index), w.site)].Path == ""
}

// readIgnoreFiles reads .dockerignore, and returns the rules of the repository above the template.
func (w *walker) readIgnoreFiles(ctx context.Context) (inherited rules, err error) {
	text, err := w.readText(".dockerignore")
	if err != nil {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(text))
	if err == nil {
		w.docker, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	prefix, notRepository := git(ctx, w.dir, "rev-parse", "--show-prefix")
	if notRepository == nil {
		w.above = strings.FieldsFunc(prefix, func(r rune) bool { return r == '/' })
		forced, _ := git(ctx, w.dir, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
		for name := range strings.SplitSeq(forced, "\x00") {
			for ; name != "" && name != "."; name = path.Dir(name) {
				w.tracked[name] = true
			}
		}
	}
	for depth := range w.above {
		text, err := w.readText(strings.Repeat("../", len(w.above)-depth) + ".gitignore")
		if err != nil {
			return nil, err
		}
		inherited = append(inherited, parseRules(w.above[:depth], strings.Split(text, "\n")...)...)
		if inherited.match(w.above[:depth+1], true) {
			return nil, nil // the template is itself a build output, and no part of the repository
		}
	}
	return inherited, nil
}

func (w *walker) walk(ctx context.Context, dir []string, outer verdict) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	entries, err := os.ReadDir(w.path(path.Join(dir...)))
	if err != nil {
		return fmt.Errorf("%w: make it readable, or name it in .gitignore", err)
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".gitignore" && e.Type().IsRegular() }) {
		text, err := w.readText(path.Join(path.Join(dir...), ".gitignore"))
		if err != nil {
			return err
		}
		outer.gitignore = slices.Concat(outer.gitignore, parseRules(slices.Concat(w.above, dir), strings.Split(text, "\n")...))
	}
	for _, entry := range entries {
		segments, isDir := append(slices.Clip(dir), entry.Name()), entry.IsDir()
		name := path.Join(segments...)
		if w.never.match(segments, isDir) || w.keep != nil && !w.keep(name) {
			continue
		}
		v := outer
		v.included = v.included || w.include.match(segments, isDir)
		v.omitted = v.omitted || w.omitted.match(segments, isDir)
		v.gitignored = v.gitignored || v.gitignore.match(slices.Concat(w.above, segments), isDir)
		dockerignored, err := w.docker.MatchesOrParentMatches(name)
		if err != nil {
			return fmt.Errorf(".dockerignore: %w", err)
		}
		candidate := !v.omitted && (!v.gitignored || w.tracked[name])
		wanted := v.included || candidate && !dockerignored
		if wanted {
			if err := w.addEntry(name, entry); err != nil {
				return err
			}
		}
		// A ! line of .dockerignore can bring back a file from an ignored directory.
		if isDir && (wanted || w.include.leadInto(segments) || candidate && w.docker.Exclusions()) {
			if err := w.walk(ctx, segments, v); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *walker) addEntry(name string, entry fs.DirEntry) error {
	switch {
	case entry.IsDir():
		return w.add(File{Path: name})
	case entry.Type() == fs.ModeSymlink:
		target, err := os.Readlink(w.path(name))
		if err != nil {
			return err
		}
		if inside, ok := strings.CutPrefix(target, w.dir+"/"); ok {
			target = path.Join(app.Dir, inside)
		} else if !filepath.IsLocal(path.Join(path.Dir(name), target)) || path.IsAbs(target) {
			w.say("Note: %s links to %s, which is outside the template and is not uploaded", name, target)
		}
		return w.add(File{Path: name, Link: target})
	case entry.Type().IsRegular():
		return w.addRegular(name)
	}
	return nil // a socket, pipe or device means nothing on another machine
}

func (w *walker) addRegular(name string) error {
	var stat unix.Stat_t
	if err := unix.Stat(w.content(name), &stat); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	w.stamps[name] = stamp{stat.Ino, stat.Size, stat.Ctim.Nano()}
	return w.add(File{Path: name, Size: stat.Size, Executable: stat.Mode&0o111 != 0})
}

// add lists a file with its directories. The limits are checked before anything is read.
func (w *walker) add(f File) error {
	w.files[f.Path] = f
	for dir := path.Dir(f.Path); dir != "." && w.files[dir].Path == ""; dir = path.Dir(dir) {
		w.files[dir] = File{Path: dir}
	}
	if w.bytes += f.Size; w.bytes > int64(MaxUpload) {
		return app.Mark(app.ErrInvalid, errTooLarge)
	}
	if len(w.files) > MaxFiles {
		return app.Mark(app.ErrInvalid, errTooMany)
	}
	return nil
}
