package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/app"
	"torpor/internal/check"
)

// smallDisk is the path of an ext4 filesystem that a test can fill.
type smallDisk string

// newSmallDisk must come before the server that uses it, to be unmounted after that has stopped.
func newSmallDisk(t *testing.T, size app.Size) smallDisk {
	t.Helper()
	image, dir := filepath.Join(t.TempDir(), "disk"), t.TempDir()
	runProgram(t, exec.Command("mke2fs", "-q", "-t", "ext4", "-m", "0", "-E", "lazy_journal_init=1", image, fmt.Sprint(int64(size/app.KiB), "k")))
	runProgram(t, exec.Command("mount", "-o", "loop,noinit_itable", image, dir))
	t.Cleanup(func() { check.OK(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return smallDisk(dir)
}

func runProgram(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func (d smallDisk) path(name string) string { return filepath.Join(string(d), name) }

// fill takes every free block.
func (d smallDisk) fill(t *testing.T) {
	t.Helper()
	filler, err := os.Create(d.path("filler"))
	check.OK(t, err)
	defer filler.Close()
	for at, step := int64(0), int64(app.GiB); step >= 4096; {
		if err := unix.Fallocate(int(filler.Fd()), 0, at, step); errors.Is(err, unix.ENOSPC) {
			step /= 2
		} else {
			check.OK(t, err)
			at += step
		}
	}
}

func (d smallDisk) free(t *testing.T) {
	t.Helper()
	check.OK(t, os.RemoveAll(d.path("filler")))
}
