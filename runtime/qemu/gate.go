package qemu

import (
	"os"

	"golang.org/x/sys/unix"
)

// QEMU reads its monitor a byte at a time, which for the commands of a wake takes as long as
// running them. So they are sent while it is pooled, behind one that blocks: it reads a FIFO,
// the gate, to its end. A wake has only to close the gate.
const (
	gatePath           = "/boot/gate"
	awaitGate  command = `{"execute":"object-add","arguments":{"qom-type":"secret","id":"g","file":"` + gatePath + `"}}`
	gateBuffer         = 4096
)

func newGate(path string, uid int) (*os.File, error) {
	if err := unix.Mkfifo(path, 0o400); err != nil {
		return nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	if err := os.Chown(path, uid, uid); err != nil {
		return nil, err
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, gateBuffer); err != nil {
		unix.Close(fd)
		return nil, &os.PathError{Op: "resize", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// queue leaves QEMU waiting at the gate, with these commands behind it.
func (p *process) queue(commands []command) error {
	if err := p.monitor.send(nil, append([]command{awaitGate}, commands...)); err != nil {
		return err
	}
	go func() {
		<-p.Done()
		p.gate.Close()
	}()
	// If the gate were closed before QEMU had opened it, QEMU would wait for ever. This is more
	// than the FIFO holds, so it returns only once QEMU is reading.
	if _, err := p.gate.Write(make([]byte, gateBuffer+1)); err != nil {
		return errHungUp
	}
	return nil
}

// release runs the queued commands.
func (p *process) release() error {
	p.gate.Close()
	return p.monitor.collect()
}
