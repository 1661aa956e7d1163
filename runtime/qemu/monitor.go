package qemu

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// errHungUp means that QEMU closed the monitor, which it does only by exiting.
var errHungUp = errors.New("QEMU closed its monitor")

// monitor speaks QMP. Nothing reads it between calls: QEMU's few events wait in the socket.
type monitor struct {
	conn       *net.UnixConn
	lines      *bufio.Scanner // bounds a message, should the guest have taken QEMU over
	unanswered []command
	migration  string // the last status reported
}

type message struct {
	Event string
	Data  struct{ Status string }
	Error *struct{ Desc string }
}

func newMonitor(conn *net.UnixConn) *monitor {
	return &monitor{conn: conn, lines: bufio.NewScanner(conn)}
}

func (m *monitor) greet() error {
	if _, err := m.read(); err != nil {
		return err
	}
	return m.run(negotiate)
}

// run sends the commands together, waits for every reply, and returns the first error.
func (m *monitor) run(commands ...command) error { return m.runWith(nil, commands...) }

// runWith is run, passing QEMU a file as well.
func (m *monitor) runWith(file *os.File, commands ...command) error {
	if err := m.send(file, commands); err != nil {
		return err
	}
	return m.collect()
}

func (m *monitor) send(file *os.File, commands []command) error {
	var batch, rights []byte
	for _, c := range commands {
		batch = append(batch, c...)
	}
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	if _, _, err := m.conn.WriteMsgUnix(batch, rights, nil); err != nil {
		return ioError(err)
	}
	m.unanswered = append(m.unanswered, commands...)
	return nil
}

func (m *monitor) collect() (first error) {
	for len(m.unanswered) > 0 {
		reply, err := m.read()
		if err != nil {
			return errors.Join(first, err)
		}
		if reply.Event != "" {
			continue
		}
		if reply.Error != nil && first == nil {
			first = fmt.Errorf("QEMU refused %s: %s", m.unanswered[0], reply.Error.Desc)
		}
		m.unanswered = m.unanswered[1:]
	}
	return first
}

// awaitMigration waits for the end of the migration that has been started.
func (m *monitor) awaitMigration() error {
	for m.migration != "completed" && m.migration != "failed" {
		if _, err := m.read(); err != nil {
			return err
		}
	}
	status := m.migration
	m.migration = ""
	if status == "failed" {
		return errMigration
	}
	return nil
}

var errMigration = errors.New("QEMU could not transfer the device state")

func (m *monitor) read() (message, error) {
	var msg message
	if !m.lines.Scan() {
		return msg, ioError(m.lines.Err())
	}
	if err := json.Unmarshal(m.lines.Bytes(), &msg); err != nil {
		return msg, fmt.Errorf("QEMU's monitor: %w", err)
	}
	if msg.Event == "MIGRATION" {
		m.migration = msg.Data.Status
	}
	return msg, nil
}

func ioError(err error) error {
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return errHungUp
	}
	return fmt.Errorf("QEMU's monitor: %w", err)
}

// socketPair makes a connection to QEMU that needs no path, so a data directory may be deep.
func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "qemu"), os.NewFile(uintptr(fds[1]), "qemu")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}
