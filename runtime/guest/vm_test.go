package guest_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/vmtest"
	"torpor/overlay"
	"torpor/runtime"
	"torpor/runtime/guest"
)

func TestMain(m *testing.M) { vmtest.Main(m) }

const mib = 1 << 20

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func newFile(t *testing.T, base io.ReaderAt, size int64) *overlay.File {
	file := check.Get(overlay.Create(filepath.Join(t.TempDir(), "file"), base, size))(t)
	t.Cleanup(func() { file.Close() })
	return file
}

// newDisk makes an ext4 disk of 64 MiB, which holds what a shell script makes.
func newDisk(t *testing.T, script string) *overlay.File {
	t.Helper()
	image := filepath.Join(t.TempDir(), "image")
	cmd := exec.Command("sh", "-ec", script+"\nmke2fs -q -t ext4 -b 4096 -d . \"$0\" 64M", image)
	cmd.Dir = t.TempDir()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	base := check.Get(os.Open(image))(t)
	t.Cleanup(func() { base.Close() })
	return newFile(t, base, 64*mib)
}

// accounts is a script for an image that has users, and nothing else: no shell, no C library.
const accounts = `mkdir etc
printf 'root:x:0:0::/root:/bin/sh\nweb:x:1000:1001::/home/web:/bin/sh\n' >etc/passwd
printf 'web:x:1001:\nvideo:x:44:other,web\n' >etc/group
`

var appOnly = guest.Layout{Roots: []guest.Root{{Name: "app"}}}

type machine struct {
	*guest.Client
	host *runtime.Host
	spec runtime.Spec
	vm   *runtime.VM
}

func boot(t *testing.T, host *runtime.Host, layout guest.Layout, disks ...*overlay.File) *machine {
	t.Helper()
	m := &machine{host: host, spec: runtime.Spec{Name: t.Name(), CPUs: 1, Memory: newFile(t, nil, 160*mib), Disks: disks, Console: t.Output()}}
	m.vm = check.Get(host.Boot(deadline(t), m.spec))(t)
	m.Client = m.vm.Guest()
	t.Cleanup(func() { m.vm.Kill() })
	check.OK(t, m.Mount(deadline(t), layout))
	return m
}

// hibernate ends the VM, and returns its snapshot.
func (m *machine) hibernate(t *testing.T) *runtime.Snapshot {
	t.Helper()
	check.OK(t, m.Sync(deadline(t), false))
	check.OK(t, m.vm.Pause(deadline(t)))
	defer m.vm.Kill()
	return check.Get(m.vm.Save(deadline(t)))(t)
}

// resume restores a snapshot, and leaves the Wake to the caller.
func (m *machine) resume(t *testing.T, snapshot *runtime.Snapshot) {
	t.Helper()
	m.vm = check.Get(m.host.Restore(deadline(t), m.spec, snapshot))(t)
	m.Client = m.vm.Guest()
	check.OK(t, m.vm.Resume(deadline(t)))
}

func shell(name, script string) guest.Process {
	return guest.Process{Name: name, Argv: []string{"sh", "-c", script}}
}

// output runs a command that must succeed.
func (m *machine) output(t *testing.T, p guest.Process) string {
	t.Helper()
	var out, stderr bytes.Buffer
	if exit, err := m.Run(deadline(t), p, guest.Stdio{Out: &out, Err: &stderr}); exit != 0 || err != nil {
		t.Fatalf("%q: status %d, error %v\n%s%s", p.Argv, exit, err, &out, &stderr)
	}
	return out.String()
}

func (m *machine) sh(t *testing.T, script string) string {
	t.Helper()
	return strings.TrimSpace(m.output(t, shell("", script)))
}

func (m *machine) expect(t *testing.T, script, want string) {
	t.Helper()
	if got := m.sh(t, script); got != want {
		t.Errorf("%s\ngot  %q\nwant %q", script, got, want)
	}
}

// await waits until a shell condition holds.
func (m *machine) await(t *testing.T, condition string) {
	t.Helper()
	m.sh(t, "until "+condition+"; do sleep 0.05; done")
}

func (m *machine) drain(t *testing.T) string {
	t.Helper()
	var log strings.Builder
	check.OK(t, m.Logs(deadline(t), &log, false))
	return log.String()
}

// echoes checks that a connection sends back what it is sent.
func echoes(t *testing.T, conn net.Conn) {
	t.Helper()
	check.OK(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	check.Get(conn.Write([]byte("ping")))(t)
	var answer [4]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil || string(answer[:]) != "ping" {
		t.Fatalf("got %q, %v", answer, err)
	}
}
