package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"torpor/app"
	"torpor/internal/wait"
	"torpor/runtime/kernel"
)

const (
	// baseAge is when a base is made again, for Debian's security updates.
	baseAge    = 30 * day
	baseLayout = "20060102T150405.tar"
)

// slim leaves out documentation, but not the directories that packages' scripts expect.
var slim = []string{
	"--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-include=/usr/share/doc/*/copyright",
	"--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-include=/usr/share/man/man[1-9]",
	"--dpkgopt=path-exclude=/usr/share/info/*", "--dpkgopt=path-exclude=/usr/share/locale/*/LC_MESSAGES/*",
}

func basesDir() string { return filepath.Join(kernel.CacheDir(), "bases-1") }

// Prefetch puts a template's Debian and busybox bases in the machine-wide cache, so that
// deploying it needs no network.
func Prefetch(ctx context.Context, config app.Config, progress io.Writer) error {
	if err := config.Validate(); err != nil {
		return err
	}
	var lists [][]string
	if config.Image == "" && config.Dockerfile == "" {
		lists = append(lists, config.Packages)
	}
	for _, s := range config.Services {
		if len(s.Packages) > 0 {
			lists = append(lists, s.Packages)
		}
	}
	for _, packages := range lists {
		if _, err := baseLayer(ctx, packages, newOutput(progress)); err != nil {
			return err
		}
	}
	return nil
}

// baseLayer returns a tar file of Debian with these packages, or of busybox if there are none.
// The files of one base are named by when they were made, and never change.
func baseLayer(ctx context.Context, packages []string, out *output) (string, error) {
	packages = slices.Compact(slices.Sorted(slices.Values(packages)))
	dir := filepath.Join(basesDir(), digestOf(kernel.Suite, packages)[:24])
	lock, err := wait.LockDir(ctx, dir)
	if err != nil {
		return "", fmt.Errorf("lock the cache of bases (run as root, or set TORPOR_CACHE): %w", err)
	}
	defer lock.Close()

	newest, failed := "", filepath.Join(dir, "failed")
	if found, _ := filepath.Glob(filepath.Join(dir, "[0-9]*.tar")); len(found) > 0 {
		newest = slices.Max(found)
		made, _ := time.Parse(baseLayout, filepath.Base(newest))
		attempt, err := os.Stat(failed)
		if time.Since(made) < baseAge || err == nil && time.Since(attempt.ModTime()) < day {
			return newest, markUsed(newest)
		}
	}
	partial, fresh := filepath.Join(dir, "partial.tar"), filepath.Join(dir, time.Now().UTC().Format(baseLayout))
	defer os.Remove(partial)
	if err = makeBase(ctx, packages, partial, out); err == nil {
		return fresh, commit(partial, fresh)
	}
	if newest == "" || ctx.Err() != nil {
		return "", err
	}
	out.say("Note: the base could not be updated, so the old one is used: %v", err)
	return newest, errors.Join(os.WriteFile(failed, []byte(err.Error()), 0o600), markUsed(newest))
}

func makeBase(ctx context.Context, packages []string, target string, out *output) error {
	if len(packages) == 0 {
		return makeBusybox(ctx, target)
	}
	out.say("Making a Debian %s base with %s; later deploys reuse it", kernel.Suite, strings.Join(packages, ", "))
	_ = os.Remove(target)
	// No boot script runs in a guest, so what packages made in /run, such as PostgreSQL's socket directory, must stay.
	options := append([]string{"--skip=cleanup/run"}, slim...)
	return kernel.Bootstrap(ctx, kernel.System, append(packages, "ca-certificates", "netbase"), target, io.Discard, options...)
}
