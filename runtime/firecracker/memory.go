package firecracker

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"torpor/overlay"
	"torpor/runtime/vmm"
	"torpor/uffd"
)

const hugePage = 2 << 20

// tracksDirtyPages is false with huge pages, which tracking would split into small ones. A
// Diff then holds every resident page.
func tracksDirtyPages(m vmm.Machine) bool { return !m.HugePages }

// checkHugePages is needed because Firecracker reserves none, and would die of SIGBUS later.
func checkHugePages(m vmm.Machine) error {
	if !m.HugePages {
		return nil
	}
	size := m.Memory.Size()
	if size%hugePage != 0 {
		return fmt.Errorf("with huge pages, memory must be a multiple of 2 MiB, not %d MiB", size>>20)
	}
	text, _ := os.ReadFile("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
	if free, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); free < size/hugePage {
		return fmt.Errorf("the VM needs %d huge pages and %d are free: raise the sysctl vm.nr_hugepages", size/hugePage, free)
	}
	return nil
}

// loadMemory calls load with the quicker way to give the guest its memory. A file that is on
// this machine is mapped, which copies only what the guest writes. One that is still arriving
// is served page by page, in the order in which the guest needed it last time. Huge pages can
// only be served.
func (p *process) loadMemory(m vmm.Machine, hot []overlay.Extent, load func(backend, path string) error) error {
	if m.Streaming || m.HugePages {
		return p.serveMemory(m.Memory, hot, func() error { return load(models.MemoryBackendBackendTypeUffd, faultsPath) })
	}
	if err := load(models.MemoryBackendBackendTypeFile, memoryPath); err != nil {
		return err
	}
	p.mapped = true
	if len(hot) > 0 {
		go p.mapping().Prefetch(hot)
	}
	return nil
}

// serveMemory accepts the handshake while load runs, because load itself faults.
func (p *process) serveMemory(memory *overlay.File, hot []overlay.Extent, load func() error) error {
	listener, err := p.listen(faultsPath)
	if err != nil {
		return err
	}
	cfg := uffd.Config{Source: memory, Size: memory.Size(), Zeros: convert[uffd.Extent](memory.Zeros()), Hot: convert[uffd.Extent](hot), Failed: p.starve}
	accepted := make(chan error)
	go func() {
		conn, err := listener.AcceptUnix()
		if err == nil {
			defer conn.Close()
			if p.faults, err = uffd.Serve(conn, cfg); err != nil {
				p.starve(err)
			} else {
				p.keep(p.faults)
			}
		}
		accepted <- err
	}()
	if err = load(); err != nil {
		listener.Close()
	}
	err = cmp.Or(err, <-accepted)
	listener.Close()
	return err
}

func (p *process) listen(path string) (*net.UnixListener, error) {
	p.mu.Lock() // so that the root's descriptor stays the root's
	defer p.mu.Unlock()
	if p.killed {
		return nil, errHungUp
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: p.outside(path)})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // it goes with the jail
	if err := os.Lchown(p.outside(path), p.box.UID, p.box.UID); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// starve ends a guest that would otherwise wait for ever.
func (p *process) starve(cause error) {
	p.starved.Store(&cause)
	p.Child.Kill()
}

func (p *process) mapping() vmm.Mapping { return vmm.Mapping{PID: p.PID(), Path: memoryPath} }

func (p *process) Touched() []overlay.Extent {
	switch {
	case p.faults != nil:
		return convert[overlay.Extent](p.faults.WorkingSet())
	case p.mapped:
		return p.mapping().Touched()
	}
	return nil
}

// Reclaim implements vmm.Reclaimer. Pages that the guest has written are its own copies, and
// can go only to swap.
func (p *process) Reclaim() { p.mapping().Reclaim() }

func convert[To, From ~struct{ Off, Len int64 }](extents []From) []To {
	converted := make([]To, len(extents))
	for i, e := range extents {
		converted[i] = To(e)
	}
	return converted
}
