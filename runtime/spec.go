package runtime

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"net/netip"

	"torpor/overlay"
	"torpor/runtime/vmm"
)

// MaxDisks is how many disks a VM can have.
const MaxDisks = 16

// With less than this the kernel does not fit, and hangs without a word.
const minMemory = 80 << 20

// Spec describes a VM. Its files stay the caller's, and must be open until Kill has returned.
type Spec struct {
	Name      string // for logs
	CPUs      int
	Memory    *overlay.File
	HugePages bool             // where the VMM can use them; a restored VM keeps what it had
	Disks     []*overlay.File  // in the order in which the guest numbers them
	Allow     []netip.AddrPort // private addresses that the guest may reach
	Streaming bool             // the memory's base is not wholly on local disk
	Console   io.Writer        // may be nil
	// Loading, if set, is called when a restore has stopped waiting for its turn.
	Loading func()
}

func (s Spec) validate() error {
	switch {
	case s.CPUs < 1:
		return errors.New("a VM needs at least one CPU")
	case s.Memory == nil || s.Memory.Size() == 0 || s.Memory.Size()%(1<<20) != 0:
		return errors.New("a VM's memory must be a whole number of MiB")
	case s.Memory.Size() < minMemory:
		return fmt.Errorf("the guest's kernel needs at least %d MiB of memory", minMemory>>20)
	case len(s.Disks) > MaxDisks:
		return fmt.Errorf("a VM can have %d disks, not %d", MaxDisks, len(s.Disks))
	}
	return nil
}

func (s Spec) shape() vmm.Shape {
	return vmm.Shape{CPUs: s.CPUs, Disks: len(s.Disks), Memory: s.Memory.Size()}
}

// files yields the VM's files under the names that its VMM knows.
func (s Spec) files() iter.Seq2[string, *overlay.File] {
	return func(yield func(string, *overlay.File) bool) {
		more := yield(vmm.MemoryName, s.Memory)
		for i := 0; more && i < len(s.Disks); i++ {
			more = yield(fmt.Sprint(vmm.DiskPrefix, i), s.Disks[i])
		}
	}
}
