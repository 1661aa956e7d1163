package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/internal/check"
	"torpor/internal/testenv"
)

const roleEnv = "TORPOR_OVERLAY_TEST_ROLE"

func TestMain(m *testing.M) {
	RunHelper()
	switch os.Getenv(roleEnv) {
	case "vmm":
		server := rpc.NewServer()
		if err := server.RegisterName("VMM", new(vmmService)); err != nil {
			panic(err)
		}
		server.ServeConn(os.Stdin)
	case "server":
		serveUntilKilled(os.Args[1])
	default:
		testenv.Main(m)
	}
}

// Call is a request to a vmmService.
type Call struct {
	Path     string
	Flags    int
	Off, Len int64
	Data     []byte
}

// vmmService uses one file as a VMM does, in a process of its own.
type vmmService struct {
	fd     int
	memory []byte
}

func (v *vmmService) Become(c Call, _ *[]byte) error { return syscall.Setuid(c.Flags) }

func (v *vmmService) Open(c Call, _ *[]byte) (err error) {
	if v.fd, err = unix.Open(c.Path, unix.O_RDWR|c.Flags, 0); err != nil {
		return err
	}
	size, err := unix.Seek(v.fd, 0, 2)
	if err == nil && c.Flags&unix.O_DIRECT == 0 {
		v.memory, err = unix.Mmap(v.fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	return err
}

func (v *vmmService) Close(Call, *[]byte) error {
	return errors.Join(unix.Munmap(v.memory), unix.Close(v.fd))
}

func (v *vmmService) Load(c Call, out *[]byte) error {
	*out = bytes.Clone(v.memory[c.Off:][:c.Len])
	return nil
}

// Store repeats Data over Len bytes of the mapping, or stores it once.
func (v *vmmService) Store(c Call, _ *[]byte) error {
	for rest := v.memory[c.Off:][:max(c.Len, int64(len(c.Data)))]; len(rest) > 0; {
		rest = rest[copy(rest, c.Data):]
	}
	return nil
}

// Scatter dirties Len pages, no two of them adjacent.
func (v *vmmService) Scatter(c Call, _ *[]byte) error {
	for i := range c.Len {
		v.memory[i*5*BlockSize] = 1
	}
	return nil
}

func (v *vmmService) Read(c Call, out *[]byte) error {
	buf := make([]byte, c.Len)
	n, err := unix.Pread(v.fd, buf, c.Off)
	*out = buf[:max(n, 0)]
	return err
}

func (v *vmmService) Write(c Call, _ *[]byte) error {
	n, err := unix.Pwrite(v.fd, c.Data, c.Off)
	if err == nil && n < len(c.Data) {
		return fmt.Errorf("wrote only %d bytes", n)
	}
	return err
}

func (v *vmmService) Fsync(Call, *[]byte) error        { return unix.Fdatasync(v.fd) }
func (v *vmmService) Truncate(c Call, _ *[]byte) error { return unix.Ftruncate(v.fd, c.Len) }

func (v *vmmService) Fallocate(c Call, _ *[]byte) error {
	return unix.Fallocate(v.fd, uint32(c.Flags), c.Off, c.Len)
}

// Prefetch starts Len reads, and does not wait for them.
func (v *vmmService) Prefetch(c Call, _ *[]byte) (err error) {
	for i := int64(0); i < c.Len && err == nil; i++ {
		err = unix.Fadvise(v.fd, i*2*BlockSize, BlockSize, unix.FADV_WILLNEED)
	}
	return err
}

// Evict drops the file's clean pages, as memory pressure would.
func (v *vmmService) Evict(Call, *[]byte) error {
	return errors.Join(unix.Madvise(v.memory, unix.MADV_DONTNEED), unix.Fadvise(v.fd, 0, 0, unix.FADV_DONTNEED))
}

type vmm struct {
	t      testing.TB
	cmd    *exec.Cmd
	client *rpc.Client
}

func roleCommand(role string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleEnv+"="+role), os.Stderr
	return cmd
}

func startVMM(t testing.TB) *vmm {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	check.OK(t, err)
	theirs := os.NewFile(uintptr(fds[1]), "test")
	defer theirs.Close()
	v := &vmm{t: t, cmd: roleCommand("vmm"), client: rpc.NewClient(os.NewFile(uintptr(fds[0]), "vmm"))}
	v.cmd.Stdin = theirs
	check.OK(t, v.cmd.Start())
	t.Cleanup(v.kill)
	return v
}

func (v *vmm) try(method string, c Call) error { return v.client.Call("VMM."+method, c, new([]byte)) }

func (v *vmm) do(method string, c Call) (out []byte) {
	v.t.Helper()
	check.OK(v.t, v.client.Call("VMM."+method, c, &out))
	return out
}

func (v *vmm) kill() {
	_ = v.cmd.Process.Kill()
	_ = v.cmd.Wait()
	v.client.Close()
}

func mount(t testing.TB) *FrontEnd {
	fe, err := Mount(filepath.Join(t.TempDir(), "mnt"))
	check.OK(t, err)
	t.Cleanup(func() { check.OK(t, fe.Close()) })
	return fe
}

const fileName = "file"

func attach(t testing.TB, fe *FrontEnd, f *File) *Dir {
	d, err := fe.NewDir(0)
	check.OK(t, err)
	t.Cleanup(d.Close)
	check.OK(t, d.Attach(fileName, f))
	return d
}

// runVMM attaches f, and opens it in a new process.
func runVMM(t testing.TB, fe *FrontEnd, f *File, flags int) (*Dir, *vmm) {
	d, v := attach(t, fe, f), startVMM(t)
	v.do("Open", Call{Path: filepath.Join(d.Path(), fileName), Flags: flags})
	return d, v
}
