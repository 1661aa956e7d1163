package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"torpor/runtime/jail"
	"torpor/runtime/vmm"
	"torpor/uffd"
)

// patience is long because a request may wait for a disk that is being streamed from the store.
const patience = 5 * time.Minute

// process implements vmm.Process.
type process struct {
	*jail.Child
	box     vmm.Sandbox
	shape   vmm.Shape
	root    *os.File // the jail's
	state   *os.File // the device state, on its way in or out
	api     *api
	console vmm.Console
	stderr  vmm.Tail

	mapped bool          // guest memory is a private mapping of its file
	faults *uffd.Handler // or is served by this; or neither, after Boot
	// diffLost is set while the record of dirty pages cannot be trusted.
	diffLost bool
	// starved says why the VM was stopped, if that was for a page that could not be served.
	starved atomic.Pointer[error]

	mu     sync.Mutex // guards the rest
	killed bool
	kept   []io.Closer
}

func (p *process) Pause(ctx context.Context) error  { return p.setState(ctx, models.VMStatePaused) }
func (p *process) Resume(ctx context.Context) error { return p.setState(ctx, models.VMStateResumed) }

func (p *process) setState(ctx context.Context, state string) error {
	return p.finish(ctx, func() error {
		_, err := p.api.PatchVM(ctx, &models.VM{State: &state})
		return err
	})
}

// finish is converse for a live guest, which is not to be killed because a caller gave up.
func (p *process) finish(ctx context.Context, exchange func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return p.converse(context.WithoutCancel(ctx), exchange)
}

// converse runs requests. Firecracker cannot take one back, so giving up means killing it.
func (p *process) converse(ctx context.Context, exchange func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("no answer from Firecracker"))
	defer cancel()
	spare := context.AfterFunc(ctx, p.Child.Kill)
	err := exchange()
	if errors.Is(err, errHungUp) {
		select {
		case <-p.Done():
		case <-time.After(5 * time.Second): // it was not dying, then, but talking nonsense
			p.Child.Kill()
		}
		err = p.Err()
	}
	if !spare() {
		return context.Cause(ctx)
	}
	return err
}

// keep closes c when the process is killed, which may be happening now.
func (p *process) keep(c io.Closer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.killed {
		c.Close()
		return
	}
	p.kept = append(p.kept, c)
}

func (p *process) Kill() {
	p.Child.Kill()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.kept {
		c.Close()
	}
	p.killed, p.kept = true, nil
	p.root.Close()
}

func (p *process) Err() error {
	select {
	case <-p.Done():
	default:
		return nil
	}
	if cause := p.starved.Load(); cause != nil {
		return *cause
	}
	if err := p.Child.Err(); err != nil {
		return fmt.Errorf("the VMM, Firecracker, ended (%w)%s", err, strings.TrimRight(": "+p.stderr.String(), ": "))
	}
	return errors.New("the guest's kernel panicked or rebooted")
}
