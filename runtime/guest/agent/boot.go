// Package agent is a guest's init: it prepares the machine, then does what the host asks.
//
// An idle agent runs no code at all: it has no periodic timer and no background collection.
// Whatever it did run would have to be paged in, or translated again, during some wake.
package agent

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"syscall"

	"golang.org/x/sys/unix"
)

// niceness lets init answer while the app has a thousand busy processes.
const niceness = -20

// agent is the state of the machine.
type agent struct {
	roots      *roots
	spawner    *spawner
	supervisor *supervisor
	logs       *logs
	waker      *waker
	traffic    *traffic
}

// Run returns only if the machine cannot be used.
func Run() error {
	// With a percentage set, the runtime would also collect every two minutes.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(16 << 20)
	runtime.GOMAXPROCS(1)
	// Signals are caught, never ignored: children would inherit that.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGTERM)

	loadDrivers := func() error { return loadModules(diskModule) }
	for _, step := range []func() error{mountSystem, tune, loadDrivers, makeSharedFiles, addressNetwork} {
		if err := step(); err != nil {
			return err
		}
	}
	a := &agent{roots: newRoots(), traffic: new(traffic)}
	var err error
	if a.spawner, err = newSpawner(a.roots); err != nil {
		return err
	}
	if a.logs, err = newLogs(); err != nil {
		return err
	}
	a.supervisor = &supervisor{spawner: a.spawner, logs: a.logs}
	if a.waker, err = newWaker(a.roots, a.logs); err != nil {
		return err
	}
	listener, err := listenControl()
	if err != nil {
		return err
	}
	// The link comes up last, so that the host's first SYN, already queued, finds a listener.
	if err := connectNetwork(); err != nil {
		return err
	}
	go a.logs.pump()
	go a.waker.serve()
	return a.serve(listener)
}

func mountSystem() error {
	const plain = unix.MS_NOSUID | unix.MS_NODEV
	for _, m := range []struct {
		kind, path string
		flags      uintptr
		options    string
	}{
		{"proc", "/proc", plain, ""},
		{"sysfs", "/sys", plain, ""},
		{"cgroup2", cgroupRoot, plain, ""},
		{"devtmpfs", "/dev", unix.MS_NOSUID, ""},
		{"devpts", "/dev/pts", unix.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"},
		{"tmpfs", "/dev/shm", plain, "mode=1777"},
		{"tmpfs", sharedDir, plain, "mode=1777,size=1m"},
	} {
		if err := os.MkdirAll(m.path, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.kind, m.path, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s: %w", m.path, err)
		}
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	return nil
}

var sysctls = [][2]string{
	// What programs expect in a container.
	{"net/ipv4/ip_unprivileged_port_start", "0"},
	{"net/ipv4/ping_group_range", "0 2147483647"},
	{"fs/file-max", "1048576"},
	{"fs/inotify/max_user_watches", "524288"},
	{"vm/max_map_count", "1048576"},
	{"vm/overcommit_memory", "1"},

	// After a sleep the host's ports start afresh. No closed connection may be remembered, and
	// one that is still open must be challenged at once, so that the host resets it.
	{"net/ipv4/tcp_max_tw_buckets", "0"},
	{"net/ipv4/tcp_invalid_ratelimit", "0"},

	// Code that would be on the path of every wake.
	{"net/core/default_qdisc", "noqueue"},
	{"net/ipv4/tcp_timestamps", "0"},
	{"net/ipv4/tcp_no_metrics_save", "1"},
	{"net/ipv4/tcp_fastopen", "0"},
	{"net/ipv4/ip_early_demux", "0"},
	{"net/ipv4/tcp_congestion_control", "reno"},
	{"net/ipv4/tcp_early_retrans", "0"},
	{"net/mptcp/enabled", "0"},

	// Timers that would fire during some wakes. Loopback keeps its IPv6.
	{"net/ipv6/conf/default/disable_ipv6", "1"},
	{"kernel/hung_task_timeout_secs", "0"},
	{"vm/compaction_proactiveness", "0"},
	{"vm/stat_interval", "300"},

	// The host hears of the app's death from init. On the console it would be slow.
	{"vm/oom_dump_tasks", "0"},
	{"debug/exception-trace", "0"},
}

// tune sets the kernel's parameters, and the limits and priority that init's threads have.
func tune() error {
	for _, s := range sysctls {
		if err := writeSetting("/proc/sys/"+s[0], s[1]); err != nil {
			return err
		}
	}
	for resource, limit := range map[int]syscall.Rlimit{
		unix.RLIMIT_NOFILE: {Cur: 65536, Max: 1 << 20},
		unix.RLIMIT_NPROC:  {Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY},
	} {
		if err := syscall.Setrlimit(resource, &limit); err != nil {
			return fmt.Errorf("set limit %d: %w", resource, err)
		}
	}
	// A new session is a new process group, which names all of init's threads at once.
	if _, err := unix.Setsid(); err != nil {
		return err
	}
	return unix.Setpriority(unix.PRIO_PGRP, 0, niceness)
}

// writeSetting writes to a file of the kernel's.
func writeSetting(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		_, err = unix.Write(fd, []byte(value))
	}
	if err != nil {
		return fmt.Errorf("set %s: %w", path, err)
	}
	return nil
}

// diskModule is left until the first mount: before that, the guest may be saved and given other disks.
const diskModule = "virtio_blk.ko"

// loadModules loads and deletes the modules that are left, but for one.
func loadModules(except string) error {
	const dir = "/modules"
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path, name := filepath.Join(dir, entry.Name()), entry.Name()[len("00-"):]
		if name == except {
			continue
		}
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = errors.Join(unix.FinitModule(fd, moduleOptions[name], 0), unix.Close(fd), os.Remove(path))
		}
		if err != nil {
			return fmt.Errorf("load %s: %w", name, err)
		}
	}
	return nil
}

// Without napi_tx, sending a packet causes no interrupt.
var moduleOptions = map[string]string{"virtio_net.ko": "napi_tx=0"}
