package agent

import (
	"errors"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

const (
	// logDelay is how long output waits in its pipe. Many apps log a request before they answer
	// it, and init must not get between the two.
	logDelay = 200 * time.Millisecond
	// pipeSize is how much an app can write in that time without waiting.
	pipeSize = 256 << 10
	// flood is how much output, found at once, makes init read on without the delay.
	flood = 16 << 10

	futexWait, futexWake = 128, 129 // the private forms
)

// logs collects the output of started processes.
type logs struct {
	poller int // an epoll of the sources

	// What the kernel reads and writes for the pump is here, where it cannot move.
	event unix.EpollEvent
	delay unix.Timespec
	futex uint32
	probe unix.EpollEvent // for unread

	holding atomic.Bool // the buffer has lines, or collect may be about to add some

	mu      sync.Mutex // guards the rest
	buffer  logBuffer
	sources map[int]*source
	scratch [maxLine + 48<<10]byte
	changed chan struct{} // closed and replaced when the buffer changes
}

// source is a pipe that has both stdout and stderr, which keeps them in order.
type source struct {
	name    string
	partial []byte
}

func newLogs() (*logs, error) {
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &logs{poller: poller, sources: map[int]*source{}, changed: make(chan struct{})}, err
}

// pipe returns a file whose lines are logged under a name.
func (l *logs) pipe(name string) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	r, w := ends[0], os.NewFile(uintptr(ends[1]), name)
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := unix.FcntlInt(uintptr(r), unix.F_SETPIPE_SZ, pipeSize)
	// Entry points change user and then open /dev/stdout, so everyone may.
	if err := errors.Join(err, w.Chmod(0o666), unix.SetNonblock(r, true),
		unix.EpollCtl(l.poller, unix.EPOLL_CTL_ADD, r, &unix.EpollEvent{Events: unix.EPOLLIN})); err != nil {
		unix.Close(r)
		w.Close()
		return nil, err
	}
	const longestName = 128
	l.sources[r] = &source{name: name[:min(len(name), longestName)]}
	return w, nil
}

func (l *logs) pump() {
	// During a flood the delay is next to nothing, and it grows back as the output thins.
	for delay := logDelay; ; runtime.Gosched() {
		l.delay = unix.NsecToTimespec(int64(delay))
		l.awaitOutput()
		if delay = min(4*delay, logDelay); l.collect() >= flood {
			delay = time.Millisecond
		}
	}
}

// awaitOutput waits for output, and then for the delay, without the Go runtime.
//
//go:nosplit
//go:norace
func (l *logs) awaitOutput() {
	const forever = ^uintptr(0)
	leaveRuntime()
	_, _, _ = syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.poller), uintptr(unsafe.Pointer(&l.event)), 1, forever, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&l.futex)), futexWait, 0, uintptr(unsafe.Pointer(&l.delay)), 0, 0)
	enterRuntime()
}

// hurry ends the pump's delay, if it is in one.
//
//go:nosplit
//go:norace
func (l *logs) hurry() {
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&l.futex)), futexWake, 1, 0, 0, 0)
}

// unread reports whether there may be output that the host has not confirmed. It looks at the
// pipes first, because output moves from there to the buffer.
//
//go:nosplit
//go:norace
func (l *logs) unread() bool {
	ready, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.poller), uintptr(unsafe.Pointer(&l.probe)), 1, 0, 0, 0)
	return ready != 0 || l.holding.Load()
}

// collect moves what is in the pipes to the buffer, and returns how much that was.
func (l *logs) collect() (total int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holding.Store(true)
	for fd, s := range l.sources {
		// The limit is for a process that writes as fast as this reads.
		for taken := 0; taken < pipeSize; {
			kept := copy(l.scratch[:], s.partial)
			n, err := rawFile(fd).Read(l.scratch[kept:])
			s.partial = append(s.partial[:0], l.buffer.add(s.name, l.scratch[:kept+n])...)
			taken, total = taken+n, total+n
			if errors.Is(err, io.EOF) {
				if len(s.partial) > 0 {
					l.buffer.addLine(s.name, s.partial)
				}
				delete(l.sources, fd)
				unix.Close(fd)
			}
			if err != nil {
				break
			}
		}
	}
	l.announce()
	return total
}

// announce wakes the calls that are sending the log. l.mu is held.
func (l *logs) announce() {
	l.holding.Store(len(l.buffer.text) > 0)
	close(l.changed)
	l.changed = make(chan struct{})
}

// note logs a line of init's, after all that has been written so far.
func (l *logs) note(line string) {
	l.collect()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buffer.add(ownName, []byte(line+"\n"))
	l.announce()
}

func (l *logs) confirm(place int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buffer.discard(place)
	l.announce()
}

// send gives the host the log after a place. Without follow, it returns when the host has
// confirmed all that had been written when it asked.
func (l *logs) send(call *session, place int64, follow bool) error {
	call.onFrame = func(_ wire.Kind, payload []byte) {
		var receipt wire.LogChunk
		if wire.Unmarshal(payload, &receipt) == nil {
			l.confirm(receipt.End)
		}
	}
	call.listen()
	l.confirm(place)
	l.collect()
	l.mu.Lock()
	goal := l.buffer.end
	l.mu.Unlock()
	for {
		l.mu.Lock()
		chunk, confirmed, changed := l.buffer.from(place), l.buffer.start(), l.changed
		l.mu.Unlock()
		if !follow && confirmed >= goal {
			return nil
		}
		if chunk.Text != "" && (follow || place < goal) {
			if place = chunk.End; call.out.Send(wire.KindLog, wire.Marshal(&chunk)) != nil {
				return errHungUp
			}
			continue
		}
		select {
		case <-changed:
		case <-call.gone:
			return errHungUp
		}
	}
}
