package app

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// MaxDisks bounds an app's roots and volumes together: each is a device of its VM.
const MaxDisks = 8

var (
	// A package name reaches apt's command line on the server, so it can be no option, path or pattern.
	packageName = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]{0,98}[a-z0-9+]$`)
	envName     = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
)

// Validate returns the first thing that is wrong. It holds before and after ApplyDefaults.
func (c *Config) Validate() error {
	var name error
	if c.Name != "" {
		name = under("name", CheckName(c.Name))
	}
	err := cmp.Or(
		name,
		atMostOne("image, packages and dockerfile", c.Image != "", len(c.Packages) > 0, c.Dockerfile != ""),
		atMostOne("command, function and static", len(c.Command) > 0, c.Function != "", c.Static != ""),
		checkProcess(c.Packages, c.Command, c.Workdir, c.Port, c.Env),
		checkLocal("dockerfile", c.Dockerfile), checkLocal("function", c.Function), checkLocal("static", c.Static),
		within("memory", c.Memory, 80*MiB, 1024*GiB),
		within("build_memory", c.BuildMemory, 80*MiB, 1024*GiB),
		within("disk", c.Disk, 16*MiB, MaxDiskSize),
		within("cpus", c.CPUs, 1, 32),
		within("checkpoints.keep", c.Checkpoints.Keep, 1, 1000),
		checkDuration("checkpoints.every", c.Checkpoints.Every),
		checkDuration("request_timeout", c.RequestTimeout),
		checkDuration("health.timeout", c.Health.Timeout),
		checkDuration("idle.pause", c.Idle.Pause),
		checkDuration("idle.hibernate", c.Idle.Hibernate),
		checkDuration("idle.archive", c.Idle.Archive),
		checkURLPaths("health.path", c.Health.Path), checkURLPaths("warmup", c.Warmup...),
		under("preview.env", CheckEnv(c.Preview.Env)),
		checkVolumes(c.Volumes), c.checkServices(), c.checkCron(), c.checkAnswers(),
	)
	if disks := len(c.RootFiles()) + len(c.AllVolumes()); err == nil && disks > MaxDisks {
		err = fmt.Errorf("the roots and volumes make %d disks, and a VM takes %d: let some share a volume", disks, MaxDisks)
	}
	if err != nil {
		return Mark(ErrInvalid, err)
	}
	return nil
}

// CheckEnv says why a process cannot be given these variables. It never shows a value.
func CheckEnv(env map[string]string) error {
	total := 0
	for _, name := range slices.Sorted(maps.Keys(env)) {
		var err error
		size := len(name) + len(env[name]) + 2
		total += size
		switch {
		case !envName.MatchString(name):
			err = fmt.Errorf("%.40q is not a variable's name: use letters, digits and _", name)
		case strings.ContainsRune(env[name], 0):
			err = fmt.Errorf("the value of %s has a NUL byte, which no variable can hold: encode it, as base64 for instance", name)
		case Size(size) > 128*KiB:
			err = fmt.Errorf("the value of %s is over the 128 KiB that Linux allows: put it in a file", name)
		case Size(total) > 512*KiB:
			err = errors.New("the variables are over 512 KiB together: put the large ones in files")
		}
		if err != nil {
			return Mark(ErrInvalid, err)
		}
	}
	return nil
}

func under(key string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func atMostOne(keys string, set ...bool) error {
	if first := slices.Index(set, true); first >= 0 && slices.Contains(set[first+1:], true) {
		return fmt.Errorf("%s exclude each other: keep one", keys)
	}
	return nil
}

func within[T int | Size](key string, value, low, high T) error {
	if value != 0 && (value < low || value > high) {
		return fmt.Errorf("%s is %v: it must be from %v to %v", key, value, low, high)
	}
	return nil
}

// checkDuration catches a bare number, which TOML hands over as nanoseconds.
func checkDuration(key string, d Duration) error {
	if d != 0 && d < Duration(time.Millisecond) {
		return fmt.Errorf("%s needs a unit and quotes: write it like \"30s\" or \"5m\"", key)
	}
	return nil
}

func checkLocal(key, name string) error {
	if name != "" && !filepath.IsLocal(name) {
		return fmt.Errorf("%s %q must be a path inside the template's directory", key, name)
	}
	return nil
}

func checkURLPaths(key string, paths ...string) error {
	for _, p := range paths {
		if p != "" && (p[0] != '/' || strings.ContainsFunc(p, func(r rune) bool { return r <= ' ' })) {
			return fmt.Errorf("%s %q must start with / and have no spaces, like \"/healthz\"", key, p)
		}
	}
	return nil
}

func checkProcess(packages []string, command Command, workdir string, port int, env map[string]string) error {
	for _, name := range packages {
		if !packageName.MatchString(name) || strings.HasSuffix(name, ".deb") {
			return fmt.Errorf("packages: %q is not the name of a Debian package: give one name to each item, like [\"nodejs\", \"npm\"]", name)
		}
	}
	if len(command) > 0 && command[0] == "" {
		return errors.New("command starts with an empty word: name the program first")
	}
	if workdir != "" && !path.IsAbs(workdir) {
		return fmt.Errorf("workdir %q must be an absolute path, like %q", workdir, path.Join(Dir, workdir))
	}
	if port == 1 || port == 2 {
		return fmt.Errorf("port %d is taken by the guest's init: choose another", port)
	}
	return cmp.Or(within("port", port, 1, 65535), under("env", CheckEnv(env)))
}

func checkVolumes(volumes []Volume) error {
	if len(volumes) > MaxDisks {
		return fmt.Errorf("there are more than %d volumes: let some share one", MaxDisks)
	}
	for i, v := range volumes {
		if err := cmp.Or(checkLabel(v.Name), within("size", v.Size, 16*MiB, MaxDiskSize)); err != nil {
			return under("volumes", err)
		}
		top, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(v.Path), "/"), "/")
		if !path.IsAbs(v.Path) || slices.Contains([]string{"", "proc", "sys", "dev"}, top) {
			return fmt.Errorf("volume %s cannot be at %q: give it a path like \"/data\"", v.Name, v.Path)
		}
		for _, other := range volumes[:i] {
			if other.Name == v.Name || path.Clean(other.Path) == path.Clean(v.Path) {
				return fmt.Errorf("the volumes %s at %s and %s at %s need different names and paths", other.Name, other.Path, v.Name, v.Path)
			}
		}
	}
	return nil
}

func (c *Config) checkServices() error {
	if err := within("the number of services", len(c.Services), 1, 16); err != nil {
		return err
	}
	ports := map[int]string{c.Port: "the app"}
	for i, s := range c.Services {
		err := cmp.Or(
			checkLabel(s.Name),
			atMostOne("image and packages", s.Image != "", len(s.Packages) > 0),
			checkProcess(s.Packages, s.Command, s.Workdir, s.Port, s.Env),
			checkVolumes(s.Volumes),
		)
		switch {
		case err != nil:
		case s.Name == "app" || slices.ContainsFunc(c.Services[:i], func(o Service) bool { return o.Name == s.Name }):
			err = errors.New("the name is taken: choose another")
		case s.Image == "" && len(s.Command) == 0:
			err = errors.New("it needs a command or an image")
		case s.Port != 0 && ports[s.Port] != "":
			err = fmt.Errorf("port %d is also that of %s, and they share localhost: change one", s.Port, ports[s.Port])
		}
		if err != nil {
			return under(fmt.Sprintf("service %q", s.Name), err)
		}
		ports[s.Port] = "service " + s.Name
	}
	return nil
}

func (c *Config) checkCron() error {
	for _, entry := range c.Cron {
		// The parser panics on a time zone with nothing after it.
		if strings.Contains(entry.Schedule, "TZ=") && !strings.Contains(entry.Schedule, " ") {
			return fmt.Errorf("cron: schedule %q has only a time zone: add five fields, like \"0 3 * * *\"", entry.Schedule)
		}
		if _, err := cron.ParseStandard(entry.Schedule); err != nil {
			return fmt.Errorf("cron: schedule %q: %w: write it like \"0 3 * * *\" or \"@hourly\"", entry.Schedule, err)
		}
		if strings.TrimSpace(entry.Command) == "" {
			return fmt.Errorf("cron: schedule %q has no command", entry.Schedule)
		}
	}
	return nil
}

func (c *Config) checkAnswers() error {
	for _, a := range c.Answers {
		if a.Path == "" && a.UserAgent == "" {
			return errors.New("answers: a rule needs a path or a user_agent, or it would answer every request")
		}
		if err := cmp.Or(checkURLPaths("answers.path", a.Path), within("answers.status", a.Status, 200, 599)); err != nil {
			return err
		}
	}
	return nil
}
