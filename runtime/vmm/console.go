package vmm

import (
	"io"
	"sync/atomic"
)

// Console passes the guest's output to a writer that is known only after the VMM has started.
type Console struct{ to atomic.Pointer[io.Writer] }

// SendTo names the writer, which may be nil.
func (c *Console) SendTo(w io.Writer) { c.to.Store(&w) }

func (c *Console) Write(p []byte) (int, error) {
	if w := c.to.Load(); w != nil && *w != nil {
		_, _ = (*w).Write(p) // a failing log must not stop the guest
	}
	return len(p), nil
}
