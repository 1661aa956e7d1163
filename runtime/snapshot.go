package runtime

import (
	"errors"
	"fmt"

	"torpor/overlay"
	"torpor/runtime/guest"
	"torpor/runtime/network"
	"torpor/runtime/qemu"
	"torpor/runtime/vmm"
)

const snapshotFormat = 1

// Snapshot is all of a paused VM but its memory and disks.
type Snapshot struct {
	Format   int          `json:"format"`
	Identity vmm.Identity `json:"identity"`
	// ClockKHz is the rate of the host's clock, if the guest depends on it.
	ClockKHz int64 `json:"clock_khz,omitempty"`
	// Kernel is the guest's. It need not be the one that this host boots: memory holds it.
	Kernel   string `json:"kernel"`
	Protocol int    `json:"protocol"` // that the guest's init speaks

	CPUs      int   `json:"cpus"`
	Disks     int   `json:"disks"`
	Memory    int64 `json:"memory"`
	HugePages bool  `json:"huge_pages,omitempty"`

	State    []byte           `json:"state"`              // of the devices, in the VMM's format
	Hot      []overlay.Extent `json:"hot,omitempty"`      // the memory that the last wake used
	Outbound bool             `json:"outbound,omitempty"` // the guest had connections to the outside
	// Connections are those of VM.StandBy, by port.
	Connections map[int]network.Frozen `json:"connections,omitempty"`
}

// Check says why a snapshot cannot be restored on this host, or returns nil.
func (h *Host) Check(s *Snapshot) error {
	was, is, clock := s.Identity, h.Identity(), h.clockKHz()
	switch {
	case s.Format != snapshotFormat:
		return fmt.Errorf("the snapshot has format %d, and this version of Torpor reads format %d", s.Format, snapshotFormat)
	case was.VMM != is.VMM || was.Accel != is.Accel:
		return fmt.Errorf("the snapshot was made by %s (%s), and this server runs %s (%s)", was.VMM, was.Accel, is.VMM, is.Accel)
	case was.Version != is.Version:
		return fmt.Errorf("the snapshot was made by %s version %s, and this server has version %s", was.VMM, was.Version, is.Version)
	case was.CPU != is.CPU:
		return fmt.Errorf("the snapshot was made on a CPU with other features (%s, and here %s)", was.CPU, is.CPU)
	case max(s.ClockKHz-clock, clock-s.ClockKHz) > clock/1000:
		return fmt.Errorf("the snapshot was made on a CPU whose clock runs at %d kHz, and this one's runs at %d", s.ClockKHz, clock)
	case s.Protocol != guest.Protocol:
		return fmt.Errorf("the snapshot's init speaks protocol %d, and this server protocol %d", s.Protocol, guest.Protocol)
	case len(s.State) == 0:
		return errors.New("the snapshot has no device state")
	}
	return nil
}

// clockKHz is 0 on KVM, which gives a guest the rate that it had.
func (h *Host) clockKHz() int64 {
	if h.Identity().Accel == "kvm" {
		return 0
	}
	return qemu.ClockKHz()
}

func (s *Snapshot) fits(spec Spec) error {
	if s.CPUs != spec.CPUs || s.Disks != len(spec.Disks) || s.Memory != spec.Memory.Size() {
		return fmt.Errorf("the snapshot has %d CPUs, %d disks and %d MiB of memory, and the VM %d, %d and %d",
			s.CPUs, s.Disks, s.Memory>>20, spec.CPUs, len(spec.Disks), spec.Memory.Size()>>20)
	}
	return nil
}
