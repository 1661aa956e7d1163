package torportest

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"time"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/testenv"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Command prepares a torpor command that is aimed at this server.
func (s *Server) Command(args ...string) *exec.Cmd {
	s.t.Helper()
	binary, env := s.program(), s.environ()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env, cmd.WaitDelay = env, time.Minute
	return cmd
}

// Finish runs a prepared command to its end.
func (s *Server) Finish(cmd *exec.Cmd) Result {
	s.t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		check.OK(s.t, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Try runs a command that may fail.
func (s *Server) Try(args ...string) Result {
	s.t.Helper()
	return s.Finish(s.Command(args...))
}

// Run runs a command that must succeed, and returns its standard output.
func (s *Server) Run(args ...string) string {
	s.t.Helper()
	r := s.Try(args...)
	if r.Status != 0 {
		s.t.Fatalf("torpor %s: exit status %d\n%s%s", strings.Join(args, " "), r.Status, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// Refuse runs a command that must fail, with a message that has this text in it.
func (s *Server) Refuse(message string, args ...string) {
	s.t.Helper()
	if r := s.Try(args...); r.Status == 0 || !strings.Contains(r.Stderr, message) {
		s.t.Errorf("torpor %s: got %+v, want a failure that says %q", strings.Join(args, " "), r, message)
	}
}

// JSON runs a command with --json, and returns what it printed.
func JSON[T any](s *Server, args ...string) (result T) {
	s.t.Helper()
	output := s.Run(append([]string{"--json"}, args...)...)
	if err := json.Unmarshal([]byte(output), &result); err != nil {
		s.t.Fatalf("torpor %s: %v in %q", strings.Join(args, " "), err, output)
	}
	return result
}

// Client calls the API on the server's socket, which is quicker than a command.
func (s *Server) Client() *client.Client {
	c := client.Local(s.Data)
	s.t.Cleanup(c.Close)
	return c
}

// Deploy deploys a directory under a name.
func (s *Server) Deploy(name, dir string, flags ...string) client.App {
	s.t.Helper()
	return JSON[client.App](s, append([]string{"deploy", dir, "--name", name}, flags...)...)
}

// DeployPatiently is Deploy for a long build: it has no time limit but the test's, and shows the output.
func (s *Server) DeployPatiently(name, dir string, flags ...string) {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), s.program(), append([]string{"deploy", dir, "--name", name}, flags...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = s.environ(), s.t.Output(), s.t.Output()
	check.OK(s.t, cmd.Run())
}

// Status returns an app as it is now.
func (s *Server) Status(name string) client.App {
	s.t.Helper()
	c := client.Local(s.Data)
	defer c.Close()
	status, err := c.Status(s.t.Context(), name)
	check.OK(s.t, err)
	return status
}

// AwaitState waits until an app is in a state.
func (s *Server) AwaitState(name string, state app.State) {
	s.t.Helper()
	testenv.Eventually(s.t, name+" is "+string(state), func() bool { return s.Status(name).State == state })
}
