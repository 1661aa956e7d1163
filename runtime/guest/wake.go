package guest

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"torpor/runtime/guest/wire"
)

// wakeLinger is how long a wake's connection stays open, so that the guest deals with its
// closing after the request that it was woken for.
const wakeLinger = 500 * time.Millisecond

// Wake sets the guest's clock and reseeds its kernel's random generator. With resetOutbound,
// it also fails the connections that the guest had opened to the outside.
func (c *Client) Wake(ctx context.Context, resetOutbound bool) error {
	if resetOutbound {
		return c.order(ctx, wire.TaskWakeReset)
	}
	return c.order(ctx, wire.TaskWake)
}

func (c *Client) order(ctx context.Context, task wire.Task) error {
	conn, err := c.dial(ctx, wire.WakePort)
	if err != nil {
		return lost(ctx, err)
	}
	return order(ctx, conn, task)
}

var taskFailures = map[wire.Task]string{
	wire.TaskWake:      "the guest could not set its clock or reseed its generator",
	wire.TaskWakeReset: "the guest could not set its clock, reseed its generator or reset its connections",
	wire.TaskSync:      "the guest could not write to one of its disks: is the server's disk full?",
}

func order(ctx context.Context, conn net.Conn, task wire.Task) error {
	defer time.AfterFunc(wakeLinger, func() { abort(conn) })
	defer interruptible(ctx, conn)()

	msg := wire.Wake{Task: task}
	_, _ = rand.Read(msg.Seed[:]) // never fails
	msg.SeedBytes, msg.EntropyBits = int32(len(msg.Seed)), int32(8*len(msg.Seed))
	now := time.Now()
	msg.Seconds, msg.Nanoseconds = now.Unix(), int64(now.Nanosecond())
	if err := binary.Write(conn, binary.LittleEndian, &msg); err != nil {
		return lost(ctx, err)
	}
	var answer [1]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return lost(ctx, err)
	}
	if answer[0] != wire.WakeDone {
		return &Error{taskFailures[task]}
	}
	return nil
}

// Ready waits until a booting guest's init answers, and gives it its first Wake.
func (c *Client) Ready(ctx context.Context) error {
	for began := time.Now(); ; {
		// A new connection each time, because the kernel would wait a second to repeat a SYN. The
		// patience grows so that a very slow guest can finish a handshake too.
		attempt, cancel := context.WithTimeout(ctx, 40*time.Millisecond+time.Since(began)/20)
		conn, err := c.dial(attempt, wire.WakePort)
		if err == nil {
			if err = order(ctx, conn, wire.TaskWake); err == nil {
				cancel()
				return nil
			}
		}
		<-attempt.Done()
		cancel()
		if ctx.Err() != nil {
			return fmt.Errorf("the guest's init has not answered: %w", context.Cause(ctx))
		}
	}
}

// Sync writes out the guest's filesystems. With trim, the guest also gives back the disk
// blocks that it has freed, and init's spare memory. It should be the last call before a
// snapshot: it leaves init with nothing to finish at the wake.
func (c *Client) Sync(ctx context.Context, trim bool) error {
	if trim {
		if err := c.ask(ctx, wire.Request{Op: wire.OpTrim}); err != nil {
			return err
		}
	}
	return c.order(ctx, wire.TaskSync)
}

// Activity reports how much the guest has done since it booted.
func (c *Client) Activity(ctx context.Context) (Activity, error) {
	reply, err := c.call(ctx, wire.Request{Op: wire.OpActivity}, exchange{})
	return reply.Activity, err
}

// Identify sets the host name, and /run/torpor/app and /run/torpor/url in every root.
func (c *Client) Identify(ctx context.Context, name, url string) error {
	return c.ask(ctx, wire.Request{Op: wire.OpIdentify, Name: name, URL: url})
}
