package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"torpor/runtime/guest/wire"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// command is a Process with everything looked up.
type command struct {
	root, path, dir string
	argv, env       []string
	user            user
}

// resolve looks a process up in its root.
func (s *spawner) resolve(p wire.Process) (*command, error) {
	if len(p.Argv) == 0 {
		return nil, errors.New("there is no command to run: set `command` in torpor.toml")
	}
	root, err := s.roots.dir(p.Root)
	if err != nil {
		return nil, err
	}
	c := &command{root: root, dir: filepath.Join("/", p.Dir), argv: p.Argv}
	var searched string
	if err := chrooted(root, func() (err error) {
		// An image need not have either file.
		passwd, _ := os.ReadFile("/etc/passwd")
		group, _ := os.ReadFile("/etc/group")
		if c.user, err = findUser(p.User, string(passwd), string(group)); err != nil {
			return err
		}
		c.env, searched = environment(append([]string{"PATH=" + defaultPath, "HOME=" + c.user.home}, p.Env...))
		c.path = findProgram(p.Argv[0], c.dir, searched)
		return os.MkdirAll(c.dir, 0o755)
	}); err != nil {
		return nil, err
	}
	if c.path == "" {
		dir, name := filepath.Split(p.Argv[0])
		if !slices.Contains([]string{"", "/bin/", "/usr/bin/"}, dir) || !s.isApplet(name) {
			if dir != "" {
				return nil, fmt.Errorf("%s: no such file in the image (the working directory is %s)", p.Argv[0], c.dir)
			}
			return nil, fmt.Errorf("%s: command not found in the image (PATH is %s)", name, searched)
		}
		c.path = busybox
	}
	return c, s.roots.adopt(root, c.user)
}

// environment keeps the last value of each name, and returns that of PATH too.
func environment(all []string) (env []string, path string) {
	seen := map[string]bool{}
	for _, entry := range slices.Backward(all) {
		name, value, _ := strings.Cut(entry, "=")
		if seen[name] {
			continue
		}
		seen[name], env = true, append(env, entry)
		if name == "PATH" {
			path = value
		}
	}
	slices.Reverse(env)
	return env, path
}

// findProgram returns "" if there is none. A file that is named by its path is returned even if
// it cannot be run, so that the error says why.
func findProgram(name, dir, path string) string {
	mode := func(file string) (os.FileMode, bool) {
		if !filepath.IsAbs(file) {
			file = dir + "/" + file
		}
		info, err := os.Stat(file)
		if err != nil {
			return 0, false
		}
		return info.Mode(), true
	}
	if strings.Contains(name, "/") {
		if _, exists := mode(name); exists {
			return name
		}
		return ""
	}
	for entry := range strings.SplitSeq(path, ":") {
		file := cmp.Or(entry, ".") + "/" + name
		if m, _ := mode(file); m.IsRegular() && m&0o111 != 0 {
			return file
		}
	}
	return ""
}
