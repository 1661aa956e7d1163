package qemu

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"torpor/runtime/vmm"
)

var versionPattern = regexp.MustCompile(`version (\d+\.\d+\.\d+)`)

func (d *Driver) identify(ctx context.Context) (vmm.Identity, error) {
	cmd := exec.CommandContext(ctx, d.binary, "--version")
	cmd.Env = d.environment()
	out, err := cmd.CombinedOutput()
	if err != nil {
		return vmm.Identity{}, fmt.Errorf("%s does not run (%w: %s): %s", d.binary, err, out, install)
	}
	version := versionPattern.FindSubmatch(out)
	if version == nil {
		return vmm.Identity{}, fmt.Errorf("%s does not give its version: %s", d.binary, install)
	}
	id := vmm.Identity{VMM: "qemu", Accel: "emulated", Version: fmt.Sprintf("%s/%d", version[1], machineRevision)}
	id.CPU = vmm.CPUDigest(emulatedCPU)
	if d.kvm {
		id.Accel = "kvm"
		id.CPU, err = vmm.HostCPU()
	}
	return id, err
}

// ClockKHz is the rate of the host's time-stamp counter, by which an emulated guest keeps time.
var ClockKHz = sync.OnceValue(func() int64 {
	ticks0, ns0 := readClocks()
	time.Sleep(30 * time.Millisecond)
	ticks1, ns1 := readClocks()
	return int64(float64(ticks1-ticks0) * 1e6 / float64(ns1-ns0))
})

// readClocks reads both clocks at one instant: the least disturbed of several tries.
func readClocks() (ticks uint64, ns int64) {
	shortest := ^uint64(0)
	for range 100 {
		var now unix.Timespec
		before := readTSC()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // this clock always exists
		if took := readTSC() - before; took < shortest {
			shortest, ticks, ns = took, before+took/2, now.Nano()
		}
	}
	return ticks, ns
}

func readTSC() uint64
