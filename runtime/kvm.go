package runtime

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/google/renameio/v2"

	"torpor/overlay"
	"torpor/runtime/kernel"
	"torpor/runtime/vmm"
)

const (
	trialMemory = 128 << 20
	// Long enough for KVM inside an emulated machine. A broken KVM usually fails at once.
	trialPatience = 2 * time.Minute
	// A failure may have been the machine's load, so it is not believed for long.
	failureMemory = 10 * time.Minute
)

var virtualisationFlag = regexp.MustCompile(`\b(vmx|svm)\b`)

// kvmOffered rules KVM out where that takes no boot.
func kvmOffered() error {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%w: enable virtualisation in the firmware, or nested virtualisation for this machine", err)
	}
	device.Close()
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return err
	}
	if !virtualisationFlag.Match(cpuinfo) {
		return errors.New("/dev/kvm exists, but the CPU has neither vmx nor svm, which a stock guest needs: enable nested virtualisation for this machine")
	}
	return nil
}

// bootsOnKVM boots a guest, since /dev/kvm is no proof that one runs. The verdict holds until
// the machine, the VMM or the guest's kernel changes.
func bootsOnKVM(ctx context.Context, driver vmm.Driver, load loadFunc) error {
	assets, err := load()
	if err != nil {
		return err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	subject := fmt.Sprintf("%x\n", sha256.Sum256(fmt.Append(boot, driver.Identity(), assets.Version)))
	path := filepath.Join(kernel.CacheDir(), "kvm-"+driver.Identity().VMM)
	return remember(ctx, path, subject, func() error { return trialBoot(ctx, driver, assets) })
}

// remember returns the outcome of try, from the file at path if that is about the same subject.
func remember(ctx context.Context, path, subject string, try func() error) error {
	if saved, _ := os.ReadFile(path); len(saved) >= len(subject) && string(saved[:len(subject)]) == subject {
		failure := string(saved[len(subject):])
		if failure == "" {
			return nil
		}
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) < failureMemory {
			return errors.New(failure)
		}
	}
	err := try()
	if err != nil {
		subject += err.Error()
	}
	if ctx.Err() == nil {
		_ = renameio.WriteFile(path, []byte(subject), 0o644) // without it, the next start tries again
	}
	return err
}

func trialBoot(ctx context.Context, driver vmm.Driver, assets kernel.Assets) error {
	ctx, cancel := context.WithTimeout(ctx, trialPatience)
	defer cancel()
	// Not in /tmp, which often forbids the devices and programs that a jail holds.
	dir, err := os.MkdirTemp(kernel.CacheDir(), "trial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	memory, err := overlay.Create(filepath.Join(dir, "memory"), nil, trialMemory)
	if err != nil {
		return err
	}
	defer memory.Close()
	h, err := openHost(Config{Dir: filepath.Join(dir, "run"), Log: slog.New(slog.DiscardHandler)}, driver, assets)
	if err != nil {
		return err
	}
	defer h.Close()
	if _, err := h.Boot(ctx, Spec{Name: "trial", CPUs: 1, Memory: memory}); err != nil {
		return fmt.Errorf("no guest boots on KVM under %s: %w", driver.Identity().VMM, err)
	}
	return nil
}
