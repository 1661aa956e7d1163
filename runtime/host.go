// Package runtime boots, pauses, saves and restores VMs, whichever VMM runs them.
package runtime

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"torpor/overlay"
	"torpor/runtime/jail"
	"torpor/runtime/kernel"
	"torpor/runtime/network"
	"torpor/runtime/vmm"
)

// Config describes a Host.
type Config struct {
	Dir     string // holds nothing that outlives the Host
	VMM     string // auto (the default), firecracker or qemu
	Init    string // the path of torpor-init; by default, kernel.FindInit's
	Network network.Config
	Log     *slog.Logger
}

// Host runs one server's VMs.
type Host struct {
	id     string // the same for each run on one directory
	dir    string
	log    *slog.Logger
	driver vmm.Driver
	assets kernel.Assets

	users    *jail.Users
	cgroups  *jail.Cgroups
	frontEnd *overlay.FrontEnd
	network  *network.Network
	traffic  *traffic
	turns    turns
	pool     *pool

	// life ends when Close is called, and with it every VMM. cells counts those not yet removed.
	life    context.Context
	end     context.CancelFunc
	ending  sync.Mutex // held to end life, and to add to cells
	cells   sync.WaitGroup
	closers []func() error
	closed  sync.Once
}

var errNotRoot = errors.New("running VMs needs root, for their networks, mounts and sandboxes: run it with sudo")

// RunHelper must be the first call of main and TestMain in a program that makes a Host. It
// returns at once, unless this process is one of the Host's helpers.
func RunHelper() { overlay.RunHelper() }

// NewHost chooses a VMM, and removes whatever a killed server left in the same directory.
func NewHost(ctx context.Context, cfg Config) (*Host, error) {
	if os.Geteuid() != 0 {
		return nil, errNotRoot
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	load := sync.OnceValues(func() (kernel.Assets, error) { return loadAssets(ctx, cfg.Init) })
	driver, err := choose(ctx, cfg.VMM, load, cfg.Log)
	if err != nil {
		return nil, err
	}
	assets, err := load()
	if err != nil {
		return nil, err
	}
	h, err := openHost(cfg, driver, assets)
	if err != nil {
		return nil, err
	}
	h.pool.want(usualShape)
	return h, nil
}

func loadAssets(ctx context.Context, init string) (assets kernel.Assets, err error) {
	if init == "" {
		if init, err = kernel.FindInit(); err != nil {
			return assets, err
		}
	}
	if err := kernel.Setup(ctx, io.Discard); err != nil {
		return assets, err
	}
	return kernel.Load(init)
}

func openHost(cfg Config, driver vmm.Driver, assets kernel.Assets) (*Host, error) {
	dir, err := filepath.Abs(cfg.Dir)
	if err != nil {
		return nil, err
	}
	h := &Host{dir: dir, log: cfg.Log, driver: driver, assets: assets, traffic: newTraffic(), turns: newTurns()}
	h.life, h.end = context.WithCancel(context.Background())
	if err := h.open(cfg.Network); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	h.pool = newPool(h)
	return h, nil
}

func (h *Host) open(net network.Config) error {
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(h.dir)
	if err != nil {
		return err
	}
	h.onClose(lock.Close)
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("another server is using %s (%w): stop it, or give this one another --data", h.dir, err)
	}
	// Servers in containers may have equal paths, but not equal inodes.
	var stat unix.Stat_t
	if err := unix.Fstat(int(lock.Fd()), &stat); err != nil {
		return err
	}
	h.id = fmt.Sprintf("%.6x", sha256.Sum256(fmt.Append(nil, h.dir, stat.Dev, stat.Ino)))

	// This comes first because it waits for a killed server's VMMs to be gone.
	if h.cgroups, err = jail.OpenCgroups("torpor-"+h.id, filepath.Join(h.dir, "cgroups")); err != nil {
		return err
	}
	h.onClose(h.cgroups.Close)
	if missing := h.cgroups.Missing(); len(missing) > 0 {
		h.log.Warn("VMMs run without some limits: delegate these cgroup controllers to the server", "controllers", missing)
	}
	if err := h.removeSandboxes(); err != nil {
		return err
	}
	h.onClose(h.removeSandboxes)
	if h.users, err = jail.OpenUsers(); err != nil {
		return err
	}
	h.onClose(h.users.Close)
	if h.frontEnd, err = overlay.Mount(filepath.Join(h.dir, "files")); err != nil {
		return err
	}
	h.onClose(h.frontEnd.Close)
	if net.ID == "" {
		net.ID = h.id
	}
	if net.Log == nil {
		net.Log = h.log
	}
	if h.network, err = network.New(net); err != nil {
		return err
	}
	h.onClose(h.network.Close)
	return nil
}

func (h *Host) onClose(f func() error) { h.closers = append(h.closers, f) }

// Close kills every VM and removes all that the Host made.
func (h *Host) Close() (err error) {
	h.closed.Do(func() {
		h.ending.Lock()
		h.end()
		h.ending.Unlock()
		h.cells.Wait()
		err = undo(h.closers)
	})
	return err
}

// undo runs clean-up steps, last first.
func undo(steps []func() error) (err error) {
	for i := len(steps) - 1; i >= 0; i-- {
		err = errors.Join(err, steps[i]())
	}
	return err
}

// Identity says which VMM runs the VMs, and how.
func (h *Host) Identity() vmm.Identity { return h.driver.Identity() }

// Network is the VMs' network.
func (h *Host) Network() *network.Network { return h.network }
