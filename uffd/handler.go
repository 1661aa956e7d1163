// Package uffd serves the page faults of a VMM's guest memory from an io.ReaderAt.
package uffd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/loopholelabs/userfaultfd-go/pkg/constants"
	"golang.org/x/sys/unix"
)

// DefaultDeadline is how long a guest waits for a page unless Config says otherwise.
const DefaultDeadline = 2 * time.Minute

// spin is how long the handler looks for another fault before it sleeps. Faults come in
// bursts, and waking a thread takes longer than serving one.
const spin = 50 * time.Microsecond

// Extent is a range of the source, in bytes.
type Extent struct{ Off, Len int64 }

// Config describes the memory to serve.
type Config struct {
	Source io.ReaderAt
	Size   int64
	// Zeros is what is known to be zero, and so is never read.
	Zeros []Extent
	// Hot is installed at once, in this order, beside the faults. See Handler.WorkingSet.
	Hot []Extent
	// Deadline is how long a failing or silent source is tried for one fault.
	Deadline time.Duration
	// Failed is called at most once, when a fault cannot be served. That thread of the guest
	// stays blocked rather than see wrong data, so the caller must end the VM.
	Failed func(error)
}

// Handler serves one VMM.
type Handler struct {
	cfg     Config
	regions []region
	page    int64
	file    *os.File
	raw     syscall.RawConn
	ctx     context.Context
	cancel  context.CancelFunc
	failed  sync.Once

	// removal is held to read events, and shared to install pages. The kernel drops removed
	// pages as soon as the event is read, and old data must not be installed after that.
	removal sync.RWMutex
	zero    bitset // reads as zeros: known to be, or removed
	present bitset // only a hint: a page that faults is served whatever this says

	record  recorder
	fetched chan struct{}
}

// Serve takes Firecracker's handshake from conn, and serves faults until Close.
func Serve(conn *net.UnixConn, cfg Config) (*Handler, error) {
	regions, file, err := receive(conn, cfg.Size)
	if err != nil {
		return nil, fmt.Errorf("userfaultfd handshake: %w", err)
	}
	raw, err := file.SyscallConn()
	if err != nil {
		file.Close()
		return nil, err
	}
	cfg.Deadline = cmp.Or(cfg.Deadline, DefaultDeadline)
	page := regions[0].PageSize
	h := &Handler{
		cfg: cfg, regions: regions, page: page, file: file, raw: raw,
		zero: newBitset(cfg.Size / page), present: newBitset(cfg.Size / page), fetched: make(chan struct{}),
	}
	h.record.seen = newBitset(cfg.Size / page)
	for _, e := range cfg.Zeros {
		h.zero.add((max(e.Off, 0)+page-1)/page, min(e.Off+e.Len, cfg.Size)/page)
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	go func() { h.fail(h.serve()) }()
	go h.prefetch()
	return h, nil
}

// Close is for after the VMM has ended. It does not wait for a read of the source.
func (h *Handler) Close() error {
	h.cancel()
	return h.file.Close()
}

func (h *Handler) fail(err error) {
	if h.ctx.Err() == nil && !errors.Is(err, unix.ESRCH) { // ESRCH: the VMM has ended
		h.failed.Do(func() { h.cfg.Failed(fmt.Errorf("serve the guest's memory: %w", err)) })
	}
}

func (h *Handler) serve() error {
	buffer := make([]byte, max(neighbourhood, h.page))
	watchdog := time.AfterFunc(time.Hour, func() { h.fail(fmt.Errorf("no data for %s", h.cfg.Deadline)) })
	watchdog.Stop()
	defer watchdog.Stop()
	var faults []event
	for {
		var err error
		if faults, err = h.await(faults); err != nil {
			return err
		}
		again := faults[:0]
		for _, fault := range faults {
			// A source that fails says why at the deadline. This is for one that hangs.
			watchdog.Reset(h.cfg.Deadline + maxBackoff)
			switch err := h.serveFault(fault.start, buffer); {
			case errors.Is(err, errRemoving):
				again = append(again, fault)
			case err != nil:
				return err
			}
		}
		watchdog.Stop()
		faults = again
	}
}

// await adds new faults to those that must be tried again, and waits only if there are none.
func (h *Handler) await(faults []event) ([]event, error) {
	var failure error
	start := time.Now()
	err := h.raw.Read(func(fd uintptr) bool {
		for {
			if faults, failure = h.poll(fd, faults); failure != nil || len(faults) > 0 {
				return true
			}
			if time.Since(start) > spin {
				return false
			}
		}
	})
	return faults, cmp.Or(err, failure)
}

// poll reads events until there are no more, applies the removals and appends the faults.
func (h *Handler) poll(fd uintptr, faults []event) ([]event, error) {
	// Asking first keeps an idle handler from holding up the prefetch.
	if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); n == 0 && err == nil {
		return faults, nil
	}
	h.removal.Lock()
	defer h.removal.Unlock()
	for old := len(faults); len(faults) == old; {
		events, err := readEvents(fd, faults)
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err != nil {
			return faults, err
		}
		faults = events[:old]
		for _, e := range events[old:] {
			switch e.kind {
			case constants.UFFD_EVENT_PAGEFAULT:
				faults = append(faults, e)
			case eventRemove:
				h.remove(e.start, e.end)
			default:
				return faults, fmt.Errorf("unexpected event %#x", e.kind)
			}
		}
	}
	return faults, nil
}

func (h *Handler) remove(start, end uint64) {
	for _, r := range h.regions {
		if from, to := max(start, r.Address), min(end, r.Address+uint64(r.Size)); from < to {
			h.zero.add(h.pageAt(r, from), h.pageAt(r, to))
		}
	}
}

// pageAt numbers a region's address by its place in the source.
func (h *Handler) pageAt(r region, address uint64) int64 {
	return (r.Offset + int64(address-r.Address)) / h.page
}
