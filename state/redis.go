package state

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"torpor/internal/wait"
)

// Redis is a redis-server child that listens on a unix socket only, fsyncs every write, is
// restarted if it dies, and dies with this process.
type Redis struct {
	dir  *os.File
	log  *slog.Logger
	stop context.CancelFunc
	done chan struct{}
}

// FindRedis returns the path of redis-server.
func FindRedis() (string, error) {
	path, err := exec.LookPath("redis-server")
	if err != nil {
		return "", errors.New("redis-server is not installed: run `apt-get install redis-server`, or name a Redis with --redis")
	}
	return path, nil
}

// StartRedis runs a server on the data in dir, and returns once it answers.
func StartRedis(ctx context.Context, dir string, log *slog.Logger) (*Redis, error) {
	binary, err := FindRedis()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	r := &Redis{log: cmp.Or(log, slog.Default()), done: make(chan struct{})}
	if r.dir, err = os.Open(dir); err != nil {
		return nil, err
	}
	var life context.Context
	life, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	exits := make(chan error, 1)
	go r.supervise(life, binary, exits)
	if err := r.await(ctx, exits); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// URL reaches the server from this process. It goes through the open directory, because a
// socket's path may have only 107 bytes.
func (r *Redis) URL() string { return fmt.Sprintf("unix:///proc/self/fd/%d/redis.sock", r.dir.Fd()) }

// Close stops the server and waits for it.
func (r *Redis) Close() error {
	r.stop()
	<-r.done
	return r.dir.Close()
}

func (r *Redis) await(ctx context.Context, exits <-chan error) error {
	for {
		// A new client each time: one that has failed to dial waits long before it tries again.
		client, err := connect(r.URL() + "?pool_size=1")
		if err != nil {
			return err
		}
		err = client.Ping(ctx).Err()
		client.Close()
		if err == nil {
			return nil
		}
		select {
		case err := <-exits:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (r *Redis) supervise(ctx context.Context, binary string, exits chan<- error) {
	defer close(r.done)
	runtime.LockOSThread() // the parent-death signal follows the thread
	for ctx.Err() == nil {
		output, err := r.run(ctx, binary)
		if ctx.Err() != nil || r.setAsideDamage(output) {
			continue
		}
		lines := bytes.Split(bytes.TrimSpace(output), []byte("\n"))
		err = fmt.Errorf("redis-server in %s ended (%w): %s", r.dir.Name(), cmp.Or(err, errors.New("exit status 0")), lines[len(lines)-1])
		select {
		case exits <- err:
		default:
		}
		if wait.For(ctx, 200*time.Millisecond) == nil {
			r.log.Warn("restarting Redis", "error", err)
		}
	}
}

// run runs the server once, and returns what it logged.
func (r *Redis) run(ctx context.Context, binary string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, binary,
		"--port", "0", "--unixsocket", "redis.sock", "--unixsocketperm", "600",
		"--appendonly", "yes", "--appendfsync", "always", "--aof-load-truncated", "yes",
		"--save", "", "--loglevel", "warning")
	cmd.Dir = r.dir.Name()
	// In a group of its own, it outlives a Ctrl-C while the apps are put to sleep.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = patience
	return cmd.CombinedOutput()
}

// setAsideDamage moves away a log that Redis cannot read. Redis repairs a short tail itself;
// cutting the log at damage elsewhere would bring old records back, where an empty Redis is
// rebuilt from the store.
func (r *Redis) setAsideDamage(output []byte) bool {
	if !bytes.Contains(output, []byte("Bad file format reading the append only file")) {
		return false
	}
	from := filepath.Join(r.dir.Name(), "appendonlydir")
	to := from + time.Now().UTC().Format(".damaged-20060102T150405")
	if os.Rename(from, to) != nil {
		return false
	}
	r.log.Warn("Redis's log is damaged; the records will be rebuilt from the store", "kept_in", to)
	return true
}
