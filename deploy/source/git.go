package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

var scpLike = regexp.MustCompile(`^[\w.-]+@([\w.-]+):(.+)$`)

func isGitURL(text string) bool { return strings.Contains(text, "://") || scpLike.MatchString(text) }

func git(ctx context.Context, dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", errors.New(cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// clone fetches one commit, and returns what to name the app after.
func (t *Template) clone(ctx context.Context, given string) (string, error) {
	remote, fragment, _ := strings.Cut(given, "#")
	ref, sub, _ := strings.Cut(fragment, ":")
	ref = cmp.Or(ref, "HEAD")
	repository := repositoryOf(remote)
	t.say("Fetching %s of %s", ref, repository)
	checkout := filepath.Join(t.temp, "checkout")
	if err := os.Mkdir(checkout, 0o700); err != nil {
		return "", err
	}
	for _, args := range [][]string{
		{"init", "-q"},
		{"remote", "add", "--", "origin", remote},
		{"fetch", "-q", "--depth=1", "--", "origin", ref},
		{"checkout", "-q", "FETCH_HEAD"},
		{"submodule", "-q", "update", "--init", "--recursive", "--depth=1"},
	} {
		if _, err := git(ctx, checkout, args...); err != nil {
			return "", fmt.Errorf("fetch %s of %s (check the URL, the ref after #, and your access): %s",
				ref, repository, strings.ReplaceAll(err.Error(), remote, repository))
		}
	}
	root, err := os.OpenRoot(checkout)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if info, err := root.Stat(path.Clean(sub)); err != nil || !info.IsDir() {
		return "", fmt.Errorf("%s of %s has no directory %q", ref, repository, sub)
	}
	t.plan.Origin = path.Join(repository, sub)
	t.dir, err = filepath.EvalSymlinks(filepath.Join(checkout, sub))
	return path.Base(t.plan.Origin), err
}

// localOrigin is the same in every clone of a repository, so that colleagues and CI can
// deploy one app. Elsewhere it is the directory.
func localOrigin(ctx context.Context, dir string) string {
	remote, err := git(ctx, dir, "config", "--get", "remote.origin.url")
	if err != nil {
		return dir
	}
	sub, err := git(ctx, dir, "rev-parse", "--show-prefix")
	if err != nil {
		return dir
	}
	return path.Join(repositoryOf(remote), sub)
}

// repositoryOf leaves out what differs between URLs of one repository, credentials included.
func repositoryOf(remote string) string {
	if match := scpLike.FindStringSubmatch(remote); match != nil {
		remote = strings.ToLower(path.Join(match[1], match[2]))
	} else if parsed, err := url.Parse(remote); err != nil {
		remote = remote[strings.LastIndex(remote, "@")+1:]
	} else if remote = parsed.Path; parsed.Host != "" {
		remote = strings.ToLower(parsed.Hostname() + parsed.Path)
	}
	return strings.TrimSuffix(strings.TrimRight(remote, "/"), ".git")
}
