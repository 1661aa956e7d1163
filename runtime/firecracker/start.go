package firecracker

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"torpor/runtime/jail"
	"torpor/runtime/vmm"
)

// Paths in the jail. A snapshot holds those of its disks, so they are the same in every jail.
const (
	apiPath    = "/api.sock"
	faultsPath = "/faults.sock"
	statePath  = "/state"
	kernelPath = "/boot/kernel"
	initrdPath = "/boot/initrd"
	memoryPath = jail.FilesDir + "/" + vmm.MemoryName
	diskPrefix = jail.FilesDir + "/" + vmm.DiskPrefix
)

// Start implements vmm.Driver.
//
// Firecracker owns its jail's root, and a guest that took it over could plant links there.
// So whatever the server needs of that directory is opened before any guest has run.
func (d *Driver) Start(ctx context.Context, box vmm.Sandbox, shape vmm.Shape) (vmm.Process, error) {
	cell := jail.Jail{
		Root: filepath.Join(box.Dir, filepath.Base(d.binary), box.ID, "root"), // where the jailer will look
		UID:  box.UID, NetNS: box.NetNS, Files: box.Files,
	}
	if box.Kernel != nil {
		cell.ReadOnly = map[string]string{kernelPath: box.Kernel.Image, initrdPath: box.Kernel.Initrd}
	}
	if err := os.MkdirAll(cell.Root, 0o700); err != nil {
		return nil, err
	}
	uid := strconv.Itoa(box.UID)
	cmd := exec.Command(d.jailer, "--id", box.ID, "--exec-file", d.binary, "--uid", uid, "--gid", uid,
		"--chroot-base-dir", box.Dir, "--", "--api-sock", apiPath, "--level", "Error")
	p := &process{box: box, shape: shape}
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, &p.console, &p.stderr
	var err error
	if p.Child, p.root, err = cell.StartJailer(cmd); err != nil {
		return nil, err
	}
	if err := p.converse(ctx, p.connect); err != nil {
		p.Kill()
		return nil, err
	}
	return p, nil
}

// outside is the server's name for a path in the jail. It is short enough for a socket's.
func (p *process) outside(path string) string {
	return fmt.Sprintf("/proc/self/fd/%d%s", p.root.Fd(), path)
}

func (p *process) connect() error {
	state, err := os.OpenFile(p.outside(statePath), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	p.state = state
	p.keep(state)
	if err := state.Chown(p.box.UID, p.box.UID); err != nil {
		return err
	}
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 2*time.Millisecond) {
		if conn, err := net.Dial("unix", p.outside(apiPath)); err == nil {
			p.keep(conn)
			p.api = newAPI(conn)
			return nil
		}
		select {
		case <-p.Done():
			return errHungUp
		case <-time.After(pause):
		}
	}
}
