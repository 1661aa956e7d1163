package uffd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// neighbourhood is the most that one fault installs, with small pages.
const neighbourhood = 32 << 10

const (
	minBackoff = 5 * time.Millisecond
	maxBackoff = time.Second
)

// errRemoving means that nothing can be installed until a removal has been read and has begun.
var errRemoving = errors.New("memory is being removed")

var zeros [smallPage]byte

// span is the pages from first up to end, all in one region.
type span struct {
	region     region
	first, end int64
}

func (h *Handler) clip(r region, first, end int64) span {
	return span{r, max(first, r.Offset/h.page), min(end, (r.Offset+r.Size)/h.page)}
}

func (h *Handler) serveFault(address uint64, buffer []byte) error {
	i := slices.IndexFunc(h.regions, func(r region) bool { return address-r.Address < uint64(r.Size) })
	if i < 0 {
		return fmt.Errorf("a fault at %#x is in no region", address)
	}
	s := h.neighbours(h.regions[i], h.pageAt(h.regions[i], address), int64(len(buffer))/h.page)
	if err := h.readPatiently(s, buffer); err != nil {
		return err
	}
	return h.install(s, buffer)
}

// neighbours chooses what to install for a fault. A guest that steps off the end of what it
// has will likely go on in that direction. A lone page comes alone, which keeps both the
// guest's memory and its recorded working set small.
func (h *Handler) neighbours(r region, page, most int64) span {
	s, bounds := span{r, page, page + 1}, h.clip(r, page-most+1, page+most)
	if page > bounds.first && h.present.has(page-1) {
		for s.end < bounds.end && !h.present.has(s.end) {
			s.end++
		}
	} else if s.end < bounds.end && h.present.has(s.end) {
		for s.first > bounds.first && !h.present.has(s.first-1) {
			s.first--
		}
	}
	return s
}

func (h *Handler) readPatiently(s span, buffer []byte) error {
	start := time.Now()
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		err := h.read(s, buffer)
		if err == nil {
			return nil
		}
		left := h.cfg.Deadline - time.Since(start)
		if left <= 0 {
			return fmt.Errorf("gave up after %s: %w", h.cfg.Deadline, err)
		}
		select {
		case <-time.After(min(backoff, left)):
		case <-h.ctx.Done():
			return h.ctx.Err()
		}
	}
}

// runEnd is where the pages from first stop being alike.
func runEnd(first, end int64, kind func(page int64) bool) (int64, bool) {
	is := kind(first)
	for first++; first < end && kind(first) == is; {
		first++
	}
	return first, is
}

func (h *Handler) part(s span, buffer []byte, first, end int64) []byte {
	return buffer[(first-s.first)*h.page : (end-s.first)*h.page]
}

// read fills the buffer, but for the pages that are known to be zero.
func (h *Handler) read(s span, buffer []byte) error {
	for page := s.first; page < s.end; {
		end, zero := runEnd(page, s.end, h.zero.has)
		if part := h.part(s, buffer, page, end); !zero {
			if n, err := h.cfg.Source.ReadAt(part, page*h.page); n < len(part) {
				return fmt.Errorf("read %d bytes at %d: %w", len(part), page*h.page, err)
			}
		}
		page = end
	}
	return nil
}

// install gives the guest those pages of s that it lacks.
func (h *Handler) install(s span, buffer []byte) error {
	h.record.add(s.first, s.end)
	h.removal.RLock()
	defer h.removal.RUnlock()
	isZero := func(page int64) bool {
		return h.zero.has(page) || bytes.Equal(h.part(s, buffer, page, page+1), zeros[:])
	}
	for page := s.first; page < s.end; {
		end, zero := runEnd(page, s.end, isZero)
		address := s.region.Address + uint64(page*h.page-s.region.Offset)
		done, err := h.place(address, h.part(s, buffer, page, end), zero)
		switch {
		case done > 0: // and the next call says what stopped it
			end = page + done/h.page
		case errors.Is(err, unix.EEXIST): // whoever installed it has woken the guest
			end = page + 1
		case errors.Is(err, unix.EAGAIN):
			return errRemoving
		default:
			return fmt.Errorf("install pages: %w", err)
		}
		h.present.add(page, end)
		page = end
	}
	return nil
}

func (h *Handler) place(address uint64, data []byte, zero bool) (done int64, err error) {
	closed := h.raw.Control(func(fd uintptr) {
		if zero && h.page == smallPage {
			done, err = zeroPages(fd, address, len(data))
			return
		}
		if zero { // the kernel has no shared huge page of zeros to offer
			clear(data)
		}
		done, err = copyPages(fd, address, data)
	})
	return done, cmp.Or(closed, err)
}
