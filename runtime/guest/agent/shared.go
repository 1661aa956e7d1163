package agent

import (
	"errors"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest"
	"torpor/runtime/guest/wire"
)

// These are at the same paths in init's root and in every other.
const (
	sharedDir    = "/run/torpor"
	busybox      = sharedDir + "/busybox"
	awakeFile    = sharedDir + "/awake"
	hostsFile    = "/etc/hosts"
	hostnameFile = "/etc/hostname"
	resolverFile = "/etc/resolv.conf"
)

func makeSharedFiles() error {
	return errors.Join(
		os.MkdirAll("/etc", 0o755),
		os.WriteFile(resolverFile, []byte("nameserver "+guest.Gateway+"\n"), 0o644),
		os.WriteFile(busybox, nil, 0o755),
		unix.Mount("/busybox", busybox, "", unix.MS_BIND, ""),
		unix.Sethostname([]byte(guest.FirstName)),
		os.WriteFile(hostnameFile, []byte(guest.FirstName+"\n"), 0o644),
		os.WriteFile(hostsFile, []byte(guest.Hosts(guest.FirstName)), 0o644),
	)
}

// nameFiles holds the descriptors of the files that say who the guest is.
type nameFiles struct{ hostname, hosts, app, url uintptr }

func openNameFiles() (f nameFiles, err error) {
	for path, fd := range map[string]*uintptr{hostnameFile: &f.hostname, hostsFile: &f.hosts, sharedDir + "/app": &f.app, sharedDir + "/url": &f.url} {
		opened, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
		if err != nil {
			return f, &os.PathError{Op: "open", Path: path, Err: err}
		}
		*fd = uintptr(opened)
	}
	return f, nil
}

// identify can run outside the Go runtime.
//
//go:nosplit
//go:norace
func (f *nameFiles) identify(id *wire.Identity) bool {
	bare := id.Name.Size - 1
	_, _, errno := syscall.RawSyscall6(unix.SYS_SETHOSTNAME, uintptr(unsafe.Pointer(&id.Name.Bytes)), uintptr(bare), 0, 0, 0, 0)
	return errno == 0 && overwrite(f.hostname, &id.Name, id.Name.Size) && overwrite(f.app, &id.Name, bare) &&
		overwrite(f.hosts, &id.Hosts, id.Hosts.Size) && overwrite(f.url, &id.URL, id.URL.Size)
}

// overwrite changes a file in place, because it is mounted in the roots, and with no moment at
// which it is empty.
//
//go:nosplit
//go:norace
func overwrite(fd uintptr, text *wire.Text, size uint16) bool {
	n := uintptr(min(int(size), len(text.Bytes)))
	written, _, _ := syscall.RawSyscall6(unix.SYS_PWRITE64, fd, uintptr(unsafe.Pointer(&text.Bytes)), n, 0, 0, 0)
	_, _, errno := syscall.RawSyscall6(unix.SYS_FTRUNCATE, fd, n, 0, 0, 0, 0)
	return written == n && errno == 0
}
