// Package vmm says what a virtual machine monitor must do for the runtime.
package vmm

import (
	"context"
	"io"
	"os"

	"torpor/overlay"
)

// Driver starts the processes of one kind of VMM.
type Driver interface {
	// Identity is recorded in snapshots: one with another identity is not restored.
	Identity() Identity
	// Start runs an empty VMM in its sandbox. The process dies with the server.
	Start(ctx context.Context, box Sandbox, shape Shape) (Process, error)
}

// Identity is what a snapshot is tied to.
type Identity struct {
	VMM     string `json:"vmm"`   // qemu or firecracker
	Accel   string `json:"accel"` // kvm or emulated
	Version string `json:"version"`
	CPU     string `json:"cpu"` // a digest of what the guest sees of the processor
}

// Shape is what must be known to start a VMM before its app is.
type Shape struct {
	CPUs   int
	Disks  int
	Memory int64 // bytes
}

// Sandbox is where one VMM process lives.
type Sandbox struct {
	ID    string   // unique on this machine; letters, digits and hyphens
	Dir   string   // the process's own empty directory, removed after it
	UID   int      // the user and group to run as; no other VMM has it
	NetNS *os.File // holds the tap device
	Tap   string
	MAC   string // the guest's
	// Files is the directory of the front end in which this VM's files appear, later.
	Files string
	// Kernel is set if the process will Boot, and nil if it will Load.
	Kernel *Kernel
}

// The names of a VM's files in Sandbox.Files. Disks are DiskPrefix and their index.
const (
	MemoryName = "memory"
	DiskPrefix = "disk"
)

// Machine is what an empty process is given to become a VM. Its files are already attached.
type Machine struct {
	Memory    *overlay.File
	HugePages bool
	// Streaming says that reads of Memory may have to wait for a remote store.
	Streaming bool
	// Console takes the guest's serial output.
	Console io.Writer
}

// Kernel is what a VM boots.
type Kernel struct {
	Image  string // an ELF file
	Initrd string
	Args   string // the driver adds what its machine needs
}

// Process is one VMM. Only Done, Err and Kill may be called while another call runs.
type Process interface {
	PID() int
	// Boot starts the guest's kernel.
	Boot(ctx context.Context, m Machine, k Kernel) error
	// Load restores device state and leaves the guest stopped. hot is the memory that the
	// guest is expected to touch first.
	Load(ctx context.Context, m Machine, state []byte, hot []overlay.Extent) error
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Save returns the device state of a paused guest, which can be resumed afterwards. When
	// it returns, the guest's memory and disks are in their overlay files, or in the page
	// cache of the front end's files.
	Save(ctx context.Context) ([]byte, error)
	// Touched lists the memory that the guest has used since Load.
	Touched() []overlay.Extent
	// Kill ends the process and waits until it is gone.
	Kill()
	// Done is closed when the process has ended, and then Err says why.
	Done() <-chan struct{}
	Err() error
}

// Reclaimer is a Process that can give back some memory of a paused, saved guest.
type Reclaimer interface {
	Reclaim()
}
