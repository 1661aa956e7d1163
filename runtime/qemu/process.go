package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"torpor/overlay"
	"torpor/runtime/jail"
	"torpor/runtime/vmm"
)

const (
	// A command may wait for a disk that is being streamed from the store.
	patience = 5 * time.Minute
	maxState = 16 << 20
)

// process implements vmm.Process.
type process struct {
	*jail.Child
	monitor  *monitor
	incoming *net.UnixConn // takes the state to load
	gate     *os.File
	console  vmm.Console
	stderr   vmm.Tail

	loaded bool
	state  []byte // of the guest as it stands; QEMU will not save it twice
}

func (p *process) Boot(ctx context.Context, m vmm.Machine, _ vmm.Kernel) error {
	p.console.SendTo(m.Console)
	return p.converse(ctx, p.release)
}

func (p *process) Load(ctx context.Context, m vmm.Machine, state []byte, hot []overlay.Extent) error {
	p.console.SendTo(m.Console)
	p.loaded, p.state = true, state
	go func() {
		defer p.incoming.Close()
		_, _ = p.incoming.Write(state) // if this fails, so does the migration
	}()
	err := p.converse(ctx, func() error {
		if err := p.release(); err != nil {
			return err
		}
		err := p.monitor.awaitMigration()
		if errors.Is(err, errMigration) {
			return errHungUp // QEMU now says why, and exits
		}
		return err
	})
	if err == nil && len(hot) > 0 {
		go p.guestMemory().Prefetch(hot)
	}
	return err
}

func (p *process) Pause(ctx context.Context) error {
	return p.finish(ctx, func() error { return p.monitor.run(stop) })
}

func (p *process) Resume(ctx context.Context) error {
	return p.finish(ctx, func() error {
		p.state = nil
		return p.monitor.run(cont)
	})
}

func (p *process) Save(ctx context.Context) ([]byte, error) {
	if p.state != nil {
		return p.state, nil
	}
	err := p.finish(ctx, func() error {
		ours, theirs, err := socketPair()
		if err != nil {
			return err
		}
		defer ours.Close()
		err = p.monitor.runWith(theirs, takeSocket, migrate)
		theirs.Close()
		if err != nil {
			return err
		}
		// QEMU closes the socket last, once it is ready to be resumed.
		_ = ours.SetDeadline(time.Now().Add(patience))
		state, err := io.ReadAll(io.LimitReader(ours, maxState))
		if err != nil {
			return err
		}
		ours.Close() // fails a migration that is past the limit
		if err := p.monitor.awaitMigration(); err != nil {
			return err
		}
		p.state = state
		return nil
	})
	return p.state, err
}

// finish is converse for a live guest, which must not be lost because a caller gave up: once
// begun, the exchange goes on.
func (p *process) finish(ctx context.Context, exchange func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return p.converse(context.WithoutCancel(ctx), exchange)
}

// converse runs an exchange with the monitor. If it is cut short, nobody knows what state
// QEMU is in, so it is killed.
func (p *process) converse(ctx context.Context, exchange func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("QEMU does not answer"))
	defer cancel()
	spare := context.AfterFunc(ctx, p.Child.Kill)
	err := exchange()
	if errors.Is(err, errHungUp) {
		<-p.Done()
		err = p.Err()
	}
	if !spare() {
		return context.Cause(ctx)
	}
	return err
}

func (p *process) Kill() {
	if p.Child != nil {
		p.Child.Kill()
	}
	p.monitor.conn.Close()
	p.incoming.Close()
	p.gate.Close()
}

func (p *process) Err() error {
	select {
	case <-p.Done():
	default:
		return nil
	}
	if err := p.Child.Err(); err != nil {
		return fmt.Errorf("QEMU ended (%w)%s", err, strings.TrimRight(": "+p.stderr.String(), ": "))
	}
	return errors.New("the guest's kernel panicked, rebooted or powered off")
}
