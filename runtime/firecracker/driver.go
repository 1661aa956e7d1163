// Package firecracker runs VMs on Firecracker, under its jailer.
package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"torpor/runtime/vmm"
)

const (
	// Variable names the binary, where it is not on PATH.
	Variable = "TORPOR_FIRECRACKER"

	install = "put firecracker and jailer from one of Firecracker's releases on PATH, or in one directory with " + Variable + " naming the former"

	// machineRevision changes when old snapshots no longer fit the machine that Boot makes.
	machineRevision = 1
	// Older releases have no Diff without dirty tracking, which huge pages need.
	oldestMinor = 13
)

// ErrNotInstalled means that the operator has neither installed nor named a Firecracker.
var ErrNotInstalled = errors.New("there is no firecracker on PATH: " + install)

// Driver starts Firecracker processes.
type Driver struct {
	binary, jailer string
	identity       vmm.Identity
}

// New finds Firecracker and its jailer. It does not check that KVM works.
func New(ctx context.Context) (*Driver, error) {
	named := os.Getenv(Variable)
	found, err := exec.LookPath(cmp.Or(named, "firecracker"))
	if err != nil && named == "" {
		return nil, ErrNotInstalled
	}
	d := &Driver{}
	if err == nil {
		d.binary, err = realPath(found)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, install)
	}
	if d.jailer, err = findJailer(d.binary); err != nil {
		return nil, fmt.Errorf("there is no jailer beside %s or on PATH: %s", d.binary, install)
	}
	d.identity, err = d.identify(ctx)
	return d, err
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// findJailer also knows a release's own names, such as jailer-v1.16.1-x86_64.
func findJailer(binary string) (string, error) {
	dir, name := filepath.Split(binary)
	if suffix, ok := strings.CutPrefix(name, "firecracker"); ok {
		if path, err := exec.LookPath(dir + "jailer" + suffix); err == nil {
			return path, nil
		}
	}
	return exec.LookPath("jailer")
}

// Identity implements vmm.Driver.
func (d *Driver) Identity() vmm.Identity { return d.identity }

var (
	versionPattern = regexp.MustCompile(`^Firecracker v((\d+)\.(\d+)\.\S+)`)
	linuxPattern   = regexp.MustCompile(`^\d+\.\d+`)
)

func (d *Driver) identify(ctx context.Context) (vmm.Identity, error) {
	out, err := exec.CommandContext(ctx, d.binary, "--version").Output()
	version := versionPattern.FindStringSubmatch(string(out))
	if err != nil || version == nil {
		return vmm.Identity{}, fmt.Errorf("%s does not give a Firecracker version: %s", d.binary, install)
	}
	if minor, _ := strconv.Atoi(version[3]); version[2] == "0" || version[2] == "1" && minor < oldestMinor {
		return vmm.Identity{}, fmt.Errorf("%s is version %s, and 1.%d or later is needed: %s", d.binary, version[1], oldestMinor, install)
	}
	cpu, err := vmm.HostCPU()
	if err != nil {
		return vmm.Identity{}, err
	}
	// A snapshot holds KVM's state as the host's kernel gave it.
	var host unix.Utsname
	if err := unix.Uname(&host); err != nil {
		return vmm.Identity{}, err
	}
	return vmm.Identity{
		VMM: "firecracker", Accel: "kvm", CPU: cpu,
		Version: fmt.Sprintf("%s/%d on Linux %s", version[1], machineRevision, linuxPattern.Find(host.Release[:])),
	}, nil
}
