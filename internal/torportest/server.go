// Package torportest runs the real torpor program, for end-to-end tests. Their package's
// TestMain must be testenv.Main. TORPOR_VMM reaches the server.
package torportest

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/testbin"
	"torpor/internal/testenv"
)

// patience bounds each step, on a slow and busy machine.
const patience = 5 * time.Minute

// Server is a `torpor serve` on a data directory of its own. When the test ends it is stopped,
// and must exit 0 and leave nothing behind.
type Server struct {
	Data  string
	Flags []string // of serve
	Env   []string // of serve and of the client commands
	// Wrap is a command that execs serve, such as nsenter.
	Wrap []string
	// Program, if set, is the torpor to run.
	Program string
	// Inherit is passed to serve as descriptors 3 and up.
	Inherit []*os.File
	// Addr is where the server listens. It is kept through a restart.
	Addr string
	// Dial, if set, makes the connections of HTTP requests.
	Dial func(network, address string) (net.Conn, error)

	t testing.TB
	*life
}

// life is shared by a Server and the views of it that subtests have.
type life struct {
	logPath string
	cmd     *exec.Cmd // nil while it does not run
	exited  chan struct{}
	traces  traces
}

// New prepares a server, whose fields may be changed before Start.
func New(t testing.TB, flags ...string) *Server {
	t.Helper()
	dir := t.TempDir()
	s := &Server{Data: filepath.Join(dir, "data"), Flags: flags, t: t, life: &life{logPath: filepath.Join(dir, "serve.log")}}
	t.Cleanup(func() {
		defer func() {
			if log := s.Log(); t.Failed() {
				t.Logf("the server's log ends:\n%s", log[max(0, len(log)-16<<10):])
			}
		}()
		if s.cmd == nil && len(s.traces.cgroups) > 0 {
			s.Start() // only a server removes what a killed one left
		}
		if s.cmd != nil {
			s.Stop()
		}
	})
	return s
}

// Start returns a server that is ready.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	s := New(t, flags...)
	s.Start()
	return s
}

// In returns the same server, reporting to a subtest.
func (s *Server) In(t testing.TB) *Server {
	view := *s
	view.t = t
	return &view
}

var servingLine = regexp.MustCompile(`msg=serving listen=(\S+)`)

// Start runs the server, for the first time or again, and returns when it is ready.
func (s *Server) Start() {
	s.t.Helper()
	log, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	check.OK(s.t, err)
	defer log.Close()
	earlier := len(s.Log())
	argv := slices.Concat(s.Wrap, []string{s.program(), "serve", "--listen", cmp.Or(s.Addr, "127.0.0.1:0")}, s.Flags)
	cmd, exited := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = s.environ(), log, log, s.Inherit
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		defer close(exited)
		runtime.LockOSThread() // the parent-death signal follows the thread
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // Stop reads the status
		}
	}()
	check.OK(s.t, <-started)
	s.cmd, s.exited = cmd, exited
	testenv.Eventually(s.t, "the server is ready", func() bool {
		select {
		case <-exited:
			s.cmd, s.traces = nil, traces{}
			s.t.Fatalf("the server ended at its start (%v): %s", cmd.ProcessState, s.Log()[earlier:])
		default:
		}
		match := servingLine.FindStringSubmatch(s.Log()[earlier:])
		if match != nil {
			s.Addr = match[1]
		}
		return match != nil
	})
	// Where KVM fails, QEMU emulates, and a run that is meant to test KVM would pass without it.
	if want := os.Getenv("TORPOR_TEST_ACCEL"); !strings.Contains(s.Log()[earlier:], " accel="+want) {
		s.t.Fatalf("these tests must run on %s", want)
	}
}

func (s *Server) program() string { return cmp.Or(s.Program, testbin.Torpor(s.t)) }

func (s *Server) environ() []string {
	own := []string{"TORPOR_DATA=" + s.Data, "TORPOR_INIT=" + testbin.Init(s.t), "TORPOR_SERVER=", "GORACE=atexit_sleep_ms=0"}
	return slices.Concat(os.Environ(), own, s.Env)
}

// Log is all that the server has printed, in every run.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.logPath) // there is none before Start
	return string(log)
}

// PID is that of the running server.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Stop sends SIGTERM. The server must exit 0, and leave no process, mount or cgroup.
func (s *Server) Stop() {
	s.t.Helper()
	if status := s.end(syscall.SIGTERM); !status.Success() {
		s.t.Errorf("after SIGTERM the server ended with %v", status)
	}
	s.checkLeaks()
}

// Kill is kill -9. It returns once the server's children have died too.
func (s *Server) Kill() {
	s.t.Helper()
	s.end(syscall.SIGKILL)
	s.awaitChildren()
}

// Restart is Stop, then Start.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.Start()
}

func (s *Server) end(signal syscall.Signal) *os.ProcessState {
	s.t.Helper()
	cmd := s.cmd
	s.noteTraces()
	s.cmd = nil
	if err := cmd.Process.Signal(signal); err != nil {
		s.t.Errorf("the server had ended by itself: %v", err)
	}
	stuck := time.AfterFunc(patience, func() { _ = cmd.Process.Signal(syscall.SIGQUIT) }) // logs its stacks
	defer stuck.Stop()
	<-s.exited
	if strings.Contains(s.Log(), "WARNING: DATA RACE") {
		s.t.Error("the server has a data race")
	}
	return cmd.ProcessState
}
