package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// spawner starts processes, and reaps every process that ends.
type spawner struct {
	roots   *roots
	groups  *cgroups
	applets func() []string

	mu      sync.Mutex // held from a fork until its child is in waiting, and while reaping
	waiting map[int]*child
}

// child is a process that init started.
type child struct {
	pid      int
	group    cgroup
	oomKills uint64 // the machine's count when it started

	done   chan struct{} // closed when status is set
	status unix.WaitStatus
}

func newSpawner(roots *roots) (*spawner, error) {
	groups, err := newCgroups()
	if err != nil {
		return nil, err
	}
	s := &spawner{roots: roots, groups: groups, waiting: map[int]*child{}}
	s.applets = sync.OnceValue(s.listApplets)
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		for range ended {
			for s.reap() {
			}
		}
	}()
	return s, nil
}

// reap reports whether there was a process to reap.
func (s *spawner) reap() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var status unix.WaitStatus
	pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
	if c := s.waiting[pid]; c != nil {
		delete(s.waiting, pid)
		c.status = status
		close(c.done)
	}
	return pid > 0
}

// start runs a command in a session and cgroup of its own. The caller releases that cgroup.
func (s *spawner) start(c *command, stdin, stdout, stderr *os.File, tty bool) (*child, error) {
	// Opening /dev/stdout opens the pipe or terminal anew, which only its owner may do.
	for _, file := range []*os.File{stdin, stdout, stderr} {
		if file.Name() != os.DevNull {
			if err := file.Chown(int(c.user.uid), -1); err != nil {
				return nil, err
			}
		}
	}
	group, err := s.groups.make()
	if err != nil {
		return nil, err
	}
	started := &child{group: group, oomKills: oomKills(), done: make(chan struct{})}
	err = onDir(string(group), func(groupFD int) (err error) {
		// Priority is a thread's, and a child has that of the thread that forked it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		s.mu.Lock()
		defer s.mu.Unlock()
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, 0) // root cannot be refused
		defer func() { _ = unix.Setpriority(unix.PRIO_PROCESS, 0, niceness) }()
		started.pid, err = syscall.ForkExec(c.path, c.argv, &syscall.ProcAttr{
			Dir:   c.dir,
			Env:   c.env,
			Files: []uintptr{stdin.Fd(), stdout.Fd(), stderr.Fd()},
			Sys: &syscall.SysProcAttr{
				Chroot:      c.root,
				Credential:  &syscall.Credential{Uid: c.user.uid, Gid: c.user.gid, Groups: c.user.groups},
				Setsid:      true,
				Setctty:     tty,
				UseCgroupFD: true,
				CgroupFD:    groupFD,
			},
		})
		if err == nil {
			s.waiting[started.pid] = started
		}
		return err
	})
	if err != nil {
		s.groups.release(group)
		return nil, fmt.Errorf("run %s: %w%s", c.argv[0], err, execHint(err))
	}
	return started, nil
}

func execHint(err error) string {
	switch {
	case errors.Is(err, unix.ENOENT):
		return " (the file is there, but not the interpreter on its #! line, or the C library that it was linked with; a script with CRLF line ends fails this way too)"
	case errors.Is(err, unix.EACCES):
		return " (it must be executable by its user: chmod +x)"
	case errors.Is(err, unix.ENOEXEC):
		return " (it must be built for linux/amd64, or begin with #!)"
	case errors.Is(err, unix.EINVAL):
		return " (an argument or a variable holds a NUL byte)"
	}
	return ""
}

func (s *spawner) isApplet(name string) bool {
	return name == "sh" || name == "busybox" || slices.Contains(s.applets(), name)
}

// listApplets asks busybox. If it cannot, no command is taken for one of busybox's.
func (s *spawner) listApplets() []string {
	r, w, err := os.Pipe()
	if err != nil {
		return nil
	}
	defer r.Close()
	_, err = syscall.ForkExec(busybox, []string{"busybox", "--list"}, &syscall.ProcAttr{Files: []uintptr{0, w.Fd(), 2}})
	w.Close()
	if err != nil {
		return nil
	}
	list, _ := io.ReadAll(r)
	return strings.Fields(string(list))
}

// exitCode is the status as a shell gives it.
func (c *child) exitCode() int {
	if c.status.Signaled() {
		return 128 + int(c.status.Signal())
	}
	return c.status.ExitStatus()
}

// outOfMemory reports whether the kernel killed the process, or one that it waited for.
func (c *child) outOfMemory() bool {
	return c.exitCode() == 128+int(unix.SIGKILL) && oomKills() > c.oomKills
}

// ending says, after the process's name, how it ended.
func (c *child) ending() string {
	switch {
	case c.outOfMemory():
		return "ran out of memory and was killed: raise `memory` in torpor.toml"
	case c.status.Signaled():
		return fmt.Sprintf("was killed by %s (%v)", unix.SignalName(c.status.Signal()), c.status.Signal())
	case oomKills() > c.oomKills:
		return fmt.Sprintf("exited with status %d after the VM ran out of memory: raise `memory` in torpor.toml", c.exitCode())
	}
	return fmt.Sprintf("exited with status %d", c.exitCode())
}

func oomKills() uint64 { return readCounter("/proc/vmstat", "oom_kill") }
