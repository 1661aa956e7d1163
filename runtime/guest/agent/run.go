package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

// streams are a command's standard input, output and error: its ends and init's.
type streams struct {
	theirs [3]*os.File
	ours   [3]*os.File // with a terminal, the first two are one file and the third is nil
}

func closeAll(files [3]*os.File) {
	for _, file := range files {
		file.Close() // a nil or closed file just returns an error
	}
}

func (s *streams) openPipes() error {
	var errs [3]error
	s.theirs[0], s.ours[0], errs[0] = os.Pipe()
	s.ours[1], s.theirs[1], errs[1] = os.Pipe()
	s.ours[2], s.theirs[2], errs[2] = os.Pipe()
	return errors.Join(errs[:]...)
}

func (s *streams) openTerminal(size wire.WindowSize) error {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	s.ours = [3]*os.File{master, master}
	var number, locked uint32
	if err := control(master, func(fd int) error {
		return errors.Join(ioctl(fd, unix.TIOCSPTLCK, &locked), ioctl(fd, unix.TIOCGPTN, &number))
	}); err != nil {
		return err
	}
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	s.theirs = [3]*os.File{slave, slave, slave}
	if size == (wire.WindowSize{}) {
		size = wire.WindowSize{Rows: 24, Cols: 80}
	}
	return errors.Join(err, resize(master, size))
}

func resize(terminal *os.File, size wire.WindowSize) error {
	return control(terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

// control uses a file's descriptor without making it blocking, as Fd would.
func control(file *os.File, do func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	err = raw.Control(func(fd uintptr) { failed = do(int(fd)) })
	return errors.Join(err, failed)
}

// run runs one command for the host. What it leaves in the background goes on running.
func (a *agent) run(call *session, req *wire.Request) (int, error) {
	var s streams
	defer func() { closeAll(s.theirs); closeAll(s.ours) }()
	var err error
	if req.TTY {
		req.Process.Env = append([]string{"TERM=xterm"}, req.Process.Env...)
		err = s.openTerminal(req.Window)
		call.onFrame = func(_ wire.Kind, payload []byte) {
			var size wire.WindowSize
			if wire.Unmarshal(payload, &size) == nil {
				_ = resize(s.ours[0], size) // the command may have just ended
			}
		}
	} else {
		err = s.openPipes()
	}
	call.listen()
	if err != nil {
		return 0, err
	}
	command, err := a.spawner.resolve(req.Process)
	if err != nil {
		return 0, err
	}
	c, err := a.spawner.start(command, s.theirs[0], s.theirs[1], s.theirs[2], req.TTY)
	if err != nil {
		return 0, err
	}
	defer a.spawner.groups.release(c.group)
	closeAll(s.theirs)

	go feed(s.ours[0], call, req.TTY)
	var copies sync.WaitGroup
	copies.Go(func() { carry(call.out.Stream(wire.KindData), s.ours[1]) })
	if !req.TTY {
		copies.Go(func() { carry(call.out.Stream(wire.KindStderr), s.ours[2]) })
	}
	select {
	case <-c.done:
	case <-call.gone:
		c.group.kill()
		return 0, errHungUp
	}
	for _, file := range s.ours[1:] {
		_ = file.SetReadDeadline(time.Unix(1, 0)) // a terminal has no third file
	}
	copies.Wait()
	if c.outOfMemory() {
		fmt.Fprintln(call.out.Stream(wire.KindStderr), "torpor: the command ran out of memory and was killed")
	}
	return c.exitCode(), nil
}

func feed(stdin *os.File, input io.Reader, tty bool) {
	const endOfFile = "\x04"
	if err := copyPlainly(stdin, input); !tty {
		stdin.Close()
	} else if err == nil {
		_, _ = stdin.WriteString(endOfFile) // the command may have ended
	}
}

// carry copies a command's output. A deadline on the file means that the command has ended:
// what it wrote is then copied, without waiting for background processes that share the file.
func carry(to io.Writer, output *os.File) {
	if err := copyPlainly(to, output); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	const largestPipe = 1 << 20
	_ = control(output, func(fd int) error { return copyPlainly(to, io.LimitReader(rawFile(fd), largestPipe)) })
}

// rawFile reads and writes a descriptor, with none of os.File's polling and its system calls.
type rawFile int

func (f rawFile) Read(p []byte) (int, error) {
	n, err := unix.Read(int(f), p)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}

func (f rawFile) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = unix.Write(int(f), p[written:])
		written += max(n, 0)
	}
	return written, err
}
