package kernel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Suite is the Debian release that the guest kernel and the Debian bases come from.
const Suite = "bookworm"

// Variant says how much of Debian a bootstrap installs beside the packages asked for.
type Variant string

const (
	// Extract unpacks the packages and their dependencies, and runs none of their scripts.
	Extract Variant = "extract"
	// System installs a minimal working Debian that has apt.
	System Variant = "apt"
)

// Bootstrap puts Debian packages, with their security updates, into target: a directory that
// is empty or missing, or a file whose name ends in .tar. options go to mmdebstrap as they are.
func Bootstrap(ctx context.Context, variant Variant, packages []string, target string, progress io.Writer, options ...string) error {
	args := []string{"--variant=" + string(variant), "--architectures=amd64"}
	if len(packages) > 0 {
		args = append(args, "--include="+strings.Join(packages, ","))
	}
	args = append(append(args, options...), Suite, target)

	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, "mmdebstrap", args...)
	cmd.Stdout = io.MultiWriter(&output, progress)
	cmd.Stderr = cmd.Stdout
	// Its workers have things to unmount, so all of them are asked to end rather than killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 30 * time.Second
	switch err := cmd.Run(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("mmdebstrap is not installed: apt-get install mmdebstrap debian-archive-keyring")
	default:
		return fmt.Errorf("fetch Debian packages %s (check their names, and that Debian's mirrors can be reached): %w%s",
			strings.Join(packages, ", "), err, complaints(output.String()))
	}
}

// complaints picks the first error lines of apt and mmdebstrap; the later ones only follow from them.
func complaints(output string) string {
	var picked []string
	for line := range strings.Lines(output) {
		if strings.HasPrefix(line, "E: ") && len(picked) < 3 {
			picked = append(picked, "\n"+strings.TrimSpace(line))
		}
	}
	return strings.Join(picked, "")
}
