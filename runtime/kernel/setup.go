// Package kernel fetches what every guest boots, and makes the initramfs that holds its init.
package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"torpor/internal/wait"
)

// The files of the cache's kernel directory. The number is the version of that layout.
const (
	layoutName   = "kernel-1"
	imageName    = "vmlinux"
	busyboxName  = "busybox"
	versionName  = "version"
	initrdPrefix = "initramfs-"
)

// modules are in the order in which they must be loaded.
var modules = []string{
	"drivers/virtio/virtio_ring.ko",
	"drivers/virtio/virtio.ko",
	"drivers/virtio/virtio_mmio.ko",
	"drivers/block/virtio_blk.ko",
	"net/core/failover.ko",
	"drivers/net/net_failover.ko",
	"drivers/net/virtio_net.ko",
	"drivers/virtio/virtio_balloon.ko",
	"net/ipv4/inet_diag.ko",
	"net/ipv4/tcp_diag.ko",
}

// CacheDir is the machine-wide cache, which all servers share.
func CacheDir() string { return cmp.Or(os.Getenv("TORPOR_CACHE"), "/var/cache/torpor") }

func firstKernelDir() string { return filepath.Join(CacheDir(), layoutName) }

// kernelDirs lists the kernels, oldest first. Each Refresh adds one, named for its time, since
// running servers go on booting the one that they loaded.
func kernelDirs() (dirs []string) {
	entries, _ := os.ReadDir(CacheDir()) // there is none before Setup
	for _, entry := range entries {
		if layout, _, _ := strings.Cut(entry.Name(), "@"); layout == layoutName {
			dirs = append(dirs, filepath.Join(CacheDir(), entry.Name()))
		}
	}
	return dirs
}

func kernelDir() string {
	if dirs := kernelDirs(); len(dirs) > 0 {
		return dirs[len(dirs)-1]
	}
	return firstKernelDir()
}

// Installed reports whether Setup has run.
func Installed() bool {
	_, err := os.Stat(kernelDir())
	return err == nil
}

// Setup puts Debian's cloud kernel, its modules and busybox into the cache, unless they are there.
func Setup(ctx context.Context, progress io.Writer) error {
	if Installed() {
		return nil
	}
	return fetch(ctx, firstKernelDir(), progress)
}

// Refresh fetches them again, with Debian's latest fixes, for the servers that start from now on.
func Refresh(ctx context.Context, progress io.Writer) error {
	defer prune()
	return fetch(ctx, firstKernelDir()+time.Now().UTC().Format("@20060102T150405"), progress)
}

func fetch(ctx context.Context, dir string, progress io.Writer) error {
	if progress == nil {
		progress = io.Discard
	}
	locked, err := wait.LockDir(ctx, CacheDir())
	if err != nil {
		return fmt.Errorf("lock the cache (run as root, or set TORPOR_CACHE to a directory of yours): %w", err)
	}
	defer locked.Close()
	if _, err := os.Stat(dir); err == nil {
		return nil
	}

	work := firstKernelDir() + ".partial"
	defer os.RemoveAll(work)
	tree, out := filepath.Join(work, "debian"), filepath.Join(work, "out")
	if err := errors.Join(os.RemoveAll(work), os.MkdirAll(out, 0o755), os.Chmod(out, 0o755)); err != nil {
		return err
	}
	fmt.Fprintf(progress, "Fetching the guest kernel and busybox from Debian %s\n", Suite)
	if err := Bootstrap(ctx, Extract, []string{"linux-image-cloud-amd64", "busybox-static"}, tree, io.Discard); err != nil {
		return err
	}
	if err := collect(tree, out); err != nil {
		return fmt.Errorf("unpack the guest kernel: %w", err)
	}
	return os.Rename(out, dir)
}

// collect copies what guests need out of a tree of unpacked packages.
func collect(tree, out string) error {
	images, _ := filepath.Glob(filepath.Join(tree, "boot", "vmlinuz-*"))
	if len(images) != 1 {
		return fmt.Errorf("the packages hold %d kernels, not one", len(images))
	}
	version := strings.TrimPrefix(filepath.Base(images[0]), "vmlinuz-")
	sources := map[string]string{imageName: images[0], busyboxName: filepath.Join(tree, "bin", "busybox")}
	for _, module := range modules {
		sources[filepath.Base(module)] = filepath.Join(tree, "lib", "modules", version, "kernel", module)
	}
	for name, source := range sources {
		data, err := os.ReadFile(source)
		if err == nil && name == imageName {
			data, err = unpackBzImage(data)
		}
		if err != nil {
			return err
		}
		if err := publish(filepath.Join(out, name), data); err != nil {
			return err
		}
	}
	if err := os.Chmod(filepath.Join(out, busyboxName), 0o755); err != nil {
		return err
	}
	return publish(filepath.Join(out, versionName), []byte(version))
}
