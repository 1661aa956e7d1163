package vmm

import (
	"crypto/sha256"
	"fmt"

	"github.com/prometheus/procfs"
)

// CPUDigest is Identity.CPU for a description of a processor.
func CPUDigest(description string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(description)))
}

// HostCPU is Identity.CPU for a guest that sees this machine's processor.
func HostCPU() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return "", err
	}
	return CPUDigest(fmt.Sprint(cpus[0].VendorID, cpus[0].CPUFamily, cpus[0].Model, cpus[0].Flags)), nil
}
