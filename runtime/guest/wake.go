package guest

import (
	"cmp"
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
	_, err := c.order(ctx, wakeTask(resetOutbound), nil)
	return err
}

// WakeAs is Wake that also sets the host name, and /run/torpor/app and /run/torpor/url in every root.
func (c *Client) WakeAs(ctx context.Context, resetOutbound bool, name, url string) error {
	id, err := identity(name, url)
	if err == nil {
		_, err = c.order(ctx, wakeTask(resetOutbound), id)
	}
	return err
}

func identity(name, url string) (*wire.Identity, error) {
	const longestHostname = 64
	var id wire.Identity
	if len(name) > longestHostname || len(url) > len(id.URL.Bytes) {
		return nil, fmt.Errorf("a guest's name can have %d bytes, and its URL %d", longestHostname, len(id.URL.Bytes))
	}
	for text, content := range map[*wire.Text]string{&id.Name: name + "\n", &id.Hosts: Hosts(name), &id.URL: url} {
		text.Size = uint16(copy(text.Bytes[:], content))
	}
	return &id, nil
}

func wakeTask(resetOutbound bool) wire.Task {
	if resetOutbound {
		return wire.TaskWakeReset
	}
	return wire.TaskWake
}

func (c *Client) order(ctx context.Context, task wire.Task, id *wire.Identity) (unread bool, err error) {
	conn, err := c.dial(ctx, wire.WakePort)
	if err != nil {
		return false, lost(ctx, err)
	}
	return order(ctx, conn, task, id)
}

var taskFailures = map[wire.Task]string{
	wire.TaskWake:      "the guest could not set its clock or its name, or reseed its generator",
	wire.TaskWakeReset: "the guest could not set its clock or its name, reseed its generator or reset its connections",
	wire.TaskSync:      "the guest could not write to one of its disks: is the server's disk full?",
}

func order(ctx context.Context, conn net.Conn, task wire.Task, id *wire.Identity) (unread bool, err error) {
	defer time.AfterFunc(wakeLinger, func() { abort(conn) })
	return send(ctx, conn, task, id)
}

// StandBy returns a connection on which init waits for the next Wake, if dial hands it out
// again. Init resets it when a Wake or a Sync comes on another.
func (c *Client) StandBy(ctx context.Context) (net.Conn, error) {
	conn, err := c.dial(ctx, wire.WakePort)
	if err != nil {
		return nil, lost(ctx, err)
	}
	if _, err := send(ctx, conn, wire.TaskStandBy, nil); err != nil || ctx.Err() != nil {
		abort(conn) // an ended context may have left a deadline on it
		return nil, cmp.Or(err, ctx.Err())
	}
	return conn, nil
}

func send(ctx context.Context, conn net.Conn, task wire.Task, id *wire.Identity) (unread bool, err error) {
	defer interruptible(ctx, conn)()

	msg := wire.Wake{Task: task}
	_, _ = rand.Read(msg.Seed[:]) // never fails
	msg.SeedBytes, msg.EntropyBits = int32(len(msg.Seed)), int32(8*len(msg.Seed))
	now := time.Now()
	msg.Seconds, msg.Nanoseconds = now.Unix(), int64(now.Nanosecond())
	segment, err := binary.Append(nil, binary.LittleEndian, &msg)
	if err == nil && id != nil {
		segment, err = binary.Append(segment, binary.LittleEndian, id)
	}
	if err != nil {
		return false, err
	}
	if _, err := conn.Write(segment); err != nil {
		return false, lost(ctx, err)
	}
	var answer [1]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return false, lost(ctx, err)
	}
	if unread = answer[0] == wire.WakeUnread; !unread && answer[0] != wire.WakeDone {
		return false, &Error{taskFailures[task]}
	}
	return unread, nil
}

// Ready waits until a booting guest's init answers, and gives it its first Wake.
func (c *Client) Ready(ctx context.Context) error {
	for began := time.Now(); ; {
		// A new connection each time, because the kernel would wait a second to repeat a SYN. The
		// patience grows so that a very slow guest can finish a handshake too.
		attempt, cancel := context.WithTimeout(ctx, 40*time.Millisecond+time.Since(began)/20)
		conn, err := c.dial(attempt, wire.WakePort)
		if err == nil {
			if _, err = order(ctx, conn, wire.TaskWake, nil); err == nil {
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
// blocks that it has freed, and init's spare memory.
func (c *Client) Sync(ctx context.Context, trim bool) error {
	if trim {
		if err := c.ask(ctx, wire.Request{Op: wire.OpTrim}); err != nil {
			return err
		}
	}
	_, err := c.Settle(ctx)
	return err
}

// Settle is Sync without trim, and reports whether Logs has anything to give. One of the two
// should be the last call before a snapshot: they leave init with no connection and no timer.
func (c *Client) Settle(ctx context.Context) (unread bool, err error) {
	return c.order(ctx, wire.TaskSync, nil)
}

// Activity reports how much the guest has done since it booted.
func (c *Client) Activity(ctx context.Context) (Activity, error) {
	reply, err := c.call(ctx, wire.Request{Op: wire.OpActivity}, exchange{})
	return reply.Activity, err
}
