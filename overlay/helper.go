package overlay

import (
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// helperEnv marks the process that uses the mount on the server's behalf. The server cannot do
// so itself: killed during such a call, it would wait for ever for its own answer.
const helperEnv = "TORPOR_OVERLAY_HELPER"

// RunHelper must be the first call in main or TestMain of a program that calls Mount. It
// returns at once unless this process is the front end's helper.
func RunHelper() {
	if os.Getenv(helperEnv) == "" {
		return
	}
	// The server needs its helper while it shuts down.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	service, server := &helperService{root: -1}, rpc.NewServer()
	if err := server.RegisterName("Helper", service); err != nil {
		os.Exit(1)
	}
	server.ServeConn(os.Stdin)
	// By descriptor, because the path may already hold the next server's mount.
	_ = unix.Unmount(fmt.Sprint("/proc/self/fd/", service.root), unix.MNT_FORCE|unix.MNT_DETACH)
	os.Exit(0)
}

// helperService runs in the helper. Names are relative to the mount.
type helperService struct{ root int }

// Start opens the mount and loosens the kernel's limits on it. By default all of a FUSE mount
// gets 1% of the dirty-page budget, strictly, which stalls a guest that writes to its memory.
// Half is left for the layers, through which these pages are cleaned.
func (h *helperService) Start(mount string, _ *struct{}) error {
	root, err := unix.Open(mount, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	if err := unix.Fstat(root, &st); err != nil {
		return err
	}
	h.root = root
	bdi := fmt.Sprintf("/sys/class/bdi/%d:%d/", unix.Major(st.Dev), unix.Minor(st.Dev))
	// Only speed depends on these, and strict_limit is new in Linux 6.2.
	_ = os.WriteFile(bdi+"max_ratio", []byte("50"), 0)
	_ = os.WriteFile(bdi+"strict_limit", []byte("0"), 0)
	return nil
}

// Sync uses fsync, as before Linux 6.16 nothing else waits for the server to have the pages.
func (h *helperService) Sync(name string, _ *struct{}) error {
	fd, err := unix.Openat(h.root, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fdatasync(fd)
}

func (h *helperService) Unlink(name string, _ *struct{}) error {
	return unix.Unlinkat(h.root, name, 0)
}

func (h *helperService) Rmdir(name string, _ *struct{}) error {
	return unix.Unlinkat(h.root, name, unix.AT_REMOVEDIR)
}

// helper is the server's side. It starts the process again if that is killed.
type helper struct {
	mount string

	mu     sync.Mutex // guards the rest
	cmd    *exec.Cmd
	client *rpc.Client
	closed bool
}

func (h *helper) call(method, name string) error {
	var client *rpc.Client
	var err error
	for range 2 {
		if client, err = h.connect(client); err != nil {
			break
		}
		err = client.Call("Helper."+method, name, &struct{}{})
		if _, answered := errors.AsType[rpc.ServerError](err); answered || err == nil {
			break
		}
	}
	return err
}

// connect returns a client other than dead.
func (h *helper) connect(dead *rpc.Client) (*rpc.Client, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, os.ErrClosed
	}
	if h.client == nil || h.client == dead {
		h.stop()
		if err := h.start(); err != nil {
			h.stop()
			return nil, fmt.Errorf("start the front end's helper (main must begin with RunHelper): %w", err)
		}
	}
	return h.client, nil
}

func (h *helper) start() error {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "helper"), os.NewFile(uintptr(fds[1]), "server")
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"torpor-overlay-helper"}, Dir: "/", Stdin: theirs,
		Env:         []string{helperEnv + "=1"},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		ours.Close()
		return err
	}
	h.cmd, h.client = cmd, rpc.NewClient(ours)
	return h.client.Call("Helper.Start", h.mount, &struct{}{})
}

// stop hangs up, at which a living helper unmounts and exits.
func (h *helper) stop() {
	if h.client != nil {
		h.client.Close()
		_ = h.cmd.Wait()
		h.client = nil
	}
}

func (h *helper) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.stop()
}
