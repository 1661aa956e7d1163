package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// FilesDir is where a jailed process finds Jail.Files.
const FilesDir = "/vm"

// Jail is all that a process sees of the machine.
type Jail struct {
	Root  string // a directory to make, which stays empty for every other process
	UID   int    // also the group
	NetNS *os.File
	// ReadOnly maps paths in the jail to the host's files and directories.
	ReadOnly map[string]string
	// Devices are the host's character devices that the process may open.
	Devices []string
	// Files is the one directory that it can write to.
	Files string
}

// Libraries returns what a dynamically linked program installed under prefix needs, for ReadOnly.
func Libraries(prefix string) map[string]string {
	paths := map[string]string{}
	for _, path := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", filepath.Join(prefix, "lib")} {
		if _, err := os.Stat(path); err == nil {
			paths[path] = path
		}
	}
	return paths
}

// Start is the package's Start, with cmd in the jail and unable to gain privileges.
// cmd.Path is a path in the jail.
func (j Jail) Start(cmd *exec.Cmd) (*Child, error) {
	if err := os.Mkdir(j.Root, 0o700); err != nil {
		return nil, err
	}
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(j.UID), Gid: uint32(j.UID)}}
	return start(cmd, func() error {
		if err := j.enter(); err != nil {
			return fmt.Errorf("make the VMM's sandbox: %w", err)
		}
		return nil
	})
}

// StartJailer is Start for a program that itself makes Root its root and gives up its
// privileges. It has room there for a copy of the VMM. The returned directory is Root as it
// sees it.
func (j Jail) StartJailer(cmd *exec.Cmd) (child *Child, root *os.File, err error) {
	child, err = start(cmd, func() (err error) {
		if err = j.stage(0, "128m"); err == nil {
			root, err = os.Open(j.Root)
		}
		return err
	})
	if err != nil {
		root.Close()
		return nil, nil, fmt.Errorf("start the jailer: %w", err)
	}
	return child, root, nil
}

// enter moves the calling thread into the jail, for good.
func (j Jail) enter() error {
	if err := j.stage(unix.MS_NOEXEC, "64k"); err != nil {
		return err
	}
	if err := os.Chdir(j.Root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return os.NewSyscallError("unmount the host's root", err)
	}
	if err := mount("", "/", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

// stage moves the calling thread into the jail's namespaces, and fills Root there.
func (j Jail) stage(flags uintptr, size string) error {
	if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	unix.Umask(0o022) // the thread's own by now
	if err := unix.Setns(int(j.NetNS.Fd()), unix.CLONE_NEWNET); err != nil {
		return os.NewSyscallError("setns", err)
	}
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := mount("jail", j.Root, "tmpfs", unix.MS_NOSUID|flags, "mode=755,size="+size); err != nil {
		return err
	}
	return j.furnish()
}

func (j Jail) furnish() error {
	for _, device := range append([]string{os.DevNull}, j.Devices...) {
		if err := j.addDevice(device); err != nil {
			return err
		}
	}
	for inside, source := range j.ReadOnly {
		if err := bindReadOnly(source, filepath.Join(j.Root, inside)); err != nil {
			return err
		}
	}
	// Files is served by this process. A thread that was waiting for its own answer when the
	// server was killed would wait for ever, so another process looks the path up.
	files := filepath.Join(j.Root, FilesDir)
	if err := os.Mkdir(files, 0o755); err != nil {
		return err
	}
	bind := exec.Command("mount", "--no-mtab", "--no-canonicalize", "--bind", j.Files, files)
	bind.Env = []string{}
	if out, err := bind.CombinedOutput(); err != nil {
		return fmt.Errorf("bind %s: %w: %s", j.Files, err, out)
	}
	return nil
}

func (j Jail) addDevice(path string) error {
	var host unix.Stat_t
	if err := unix.Stat(path, &host); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	node := filepath.Join(j.Root, path)
	if err := os.MkdirAll(filepath.Dir(node), 0o755); err != nil {
		return err
	}
	if err := unix.Mknod(node, unix.S_IFCHR|0o600, int(host.Rdev)); err != nil {
		return &fs.PathError{Op: "mknod", Path: path, Err: err}
	}
	return os.Chown(node, j.UID, j.UID)
}

func bindReadOnly(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if err = os.MkdirAll(filepath.Dir(target), 0o755); err == nil {
		err = unix.Mknod(target, unix.S_IFREG, 0)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) { // it exists if it is under another of these mounts
		return err
	}
	if err := mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return &fs.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}
