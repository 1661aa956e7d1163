package kernel

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// Assets is what a guest boots. Image, Initrd and Busybox are paths that every user can read.
type Assets struct {
	Image   string // an ELF file
	Initrd  string
	Args    string // the kernel's arguments that do not depend on the VMM
	Version string // the kernel's release
	Busybox string
}

// ErrNotInstalled means that Setup has not run.
var ErrNotInstalled = errors.New("the guest kernel has not been fetched: run `torpor setup`")

// Load returns the assets with which a guest runs the init at initPath.
func Load(initPath string) (Assets, error) {
	dir := kernelDir()
	version, err := os.ReadFile(filepath.Join(dir, versionName))
	if errors.Is(err, fs.ErrNotExist) {
		return Assets{}, ErrNotInstalled
	} else if err != nil {
		return Assets{}, err
	}
	archive, err := initramfs(dir, initPath)
	if err != nil {
		return Assets{}, fmt.Errorf("make the guest's initramfs: %w", err)
	}
	digest := sha256.Sum256(archive)
	assets := Assets{
		Image:   filepath.Join(dir, imageName),
		Initrd:  filepath.Join(dir, fmt.Sprintf("%s%x", initrdPrefix, digest[:12])),
		Args:    strings.Join(arguments, " "),
		Version: string(version),
		Busybox: filepath.Join(dir, busyboxName),
	}
	defer prune()
	if err := hold(assets.Initrd); !errors.Is(err, fs.ErrNotExist) {
		return assets, err
	}
	if err := publish(assets.Initrd, archive); err != nil {
		return Assets{}, err
	}
	return assets, hold(assets.Initrd)
}

// FindInit returns the path of torpor-init.
func FindInit() (string, error) {
	if path := os.Getenv("TORPOR_INIT"); path != "" {
		if _, err := os.Stat(path); err != nil {
			return "", fmt.Errorf("TORPOR_INIT: %w", err)
		}
		return path, nil
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	beside := filepath.Join(filepath.Dir(self), "torpor-init")
	installed := filepath.Join(filepath.Dir(self), "..", "lib", "torpor", "torpor-init")
	for _, path := range []string{beside, installed} {
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("torpor-init is neither at %s nor at %s: run `make build`, or set TORPOR_INIT", beside, installed)
}

// publish writes a file whole or not at all, where unprivileged VMMs can read it.
func publish(path string, data []byte) error {
	return renameio.WriteFile(path, data, 0o644, renameio.WithStaticPermissions(0o644), renameio.WithTempDir(filepath.Dir(path)))
}
