//go:build bench

package loadtest

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testbin"
	"torpor/runtime/guest"
	"torpor/runtime/kernel"
	"torpor/runtime/network"
	"torpor/runtime/qemu"
)

// plainQEMU is an app in QEMU as anyone would run it, but with Torpor's kernel and init: anonymous
// memory that is saved in the stream, raw files for disks, and a new process for each restore.
type plainQEMU struct {
	t       *testing.T
	img     image
	args    []string
	state   string
	network *network.Network

	slot    *network.Slot
	cmd     *exec.Cmd
	monitor *net.UnixConn
	replies *json.Decoder
	guest   *guest.Client
}

// newPlainQEMU leaves the app running.
func newPlainQEMU(t *testing.T, img image, kvm bool) *plainQEMU {
	q := &plainQEMU{t: t, img: img, state: filepath.Join(t.TempDir(), "state")}
	q.network = check.Get(network.New(network.Config{ID: app.NewID(), Log: slog.New(slog.DiscardHandler)}))(t)
	t.Cleanup(func() {
		q.kill()
		check.OK(t, q.network.Close())
	})
	assets := check.Get(kernel.Load(testbin.Init(t)))(t)
	accel, cpu := "kvm", "host"
	if !kvm {
		accel, cpu = "tcg", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+rdrand,+rdtscp,+arat,-svm"
		assets.Args += fmt.Sprint(" tsc_early_khz=", qemu.ClockKHz())
	}
	q.args = []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "null",
		"-machine", "microvm,acpi=on,pcie=off,usb=off,pit=off,pic=off,rtc=on,x-option-roms=off,auto-kernel-cmdline=off",
		"-bios", "qboot.rom", "-accel", accel, "-cpu", cpu, "-smp", fmt.Sprint(img.CPUs), "-m", fmt.Sprint(int64(img.Memory / app.MiB)),
		"-chardev", "socket,id=monitor,fd=4", "-mon", "monitor,mode=control",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + network.Tap,
		"-device", "virtio-net-device,netdev=net,guest_announce=off,mac=" + guest.MAC,
	}
	layout := q.addDisks()
	q.prepare()
	q.start("-kernel", assets.Image, "-initrd", assets.Initrd, "-append", assets.Args)
	q.startApp(layout)
	return q
}

func (q *plainQEMU) addDisks() (layout guest.Layout) {
	var disks []string
	add := func(name, path string) int {
		disks = append(disks, name)
		q.args = append(q.args, "-drive", fmt.Sprintf("if=none,id=%s,format=raw,discard=unmap,file=%s", name, path), "-device", "virtio-blk-device,drive="+name)
		return len(disks) - 1
	}
	mount := func(root string, volumes []app.Volume) {
		for _, v := range volumes {
			disk := slices.Index(disks, v.File())
			if disk < 0 {
				path := filepath.Join(q.t.TempDir(), "volume")
				command(q.t, "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-E", "lazy_journal_init=1", path, fmt.Sprintf("%dM", v.Size/app.MiB))
				disk = add(v.File(), path)
			}
			layout.Volumes = append(layout.Volumes, guest.Volume{Disk: disk, Root: root, Path: v.Path})
		}
	}
	for _, name := range q.img.RootFiles() {
		layout.Roots = append(layout.Roots, guest.Root{Name: name, Disk: add(name, q.img.rawDisk(q.t, name))})
	}
	mount(app.RootFile, q.img.Volumes)
	for _, s := range q.img.Services {
		mount(s.File(), s.Volumes)
	}
	return layout
}

func (q *plainQEMU) startApp(layout guest.Layout) {
	ctx, cancel := context.WithTimeout(q.t.Context(), 2*requestPatience)
	defer cancel()
	check.OK(q.t, q.guest.Ready(ctx))
	check.OK(q.t, q.guest.Mount(ctx, layout))
	for _, s := range q.img.steps() {
		if s.Once {
			if exit := check.Get(q.guest.Run(ctx, s.Process, guest.Stdio{Err: q.t.Output()}))(q.t); exit != 0 {
				q.t.Fatalf("%s exited with %d in plain QEMU", s.Name, exit)
			}
		} else if check.OK(q.t, q.guest.Start(ctx, s.Process)); s.Port != 0 {
			check.OK(q.t, q.guest.WaitPort(ctx, s.Name, s.Port))
		}
	}
	q.get(time.Time{})
}

// prepare makes the network of the next process.
func (q *plainQEMU) prepare() {
	q.slot = check.Get(q.network.NewSlot(0))(q.t)
	q.guest = guest.NewClient(q.slot.Dial)
}

// start gives QEMU its namespace, monitor and state as the descriptors 3, 4 and 5.
func (q *plainQEMU) start(args ...string) {
	pair := check.Get(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))(q.t)
	ours, theirs := os.NewFile(uintptr(pair[0]), "monitor"), os.NewFile(uintptr(pair[1]), "monitor")
	defer ours.Close()
	state := check.Get(os.OpenFile(q.state, os.O_RDONLY|os.O_CREATE, 0o600))(q.t)
	defer state.Close()
	cmd := exec.Command("nsenter", slices.Concat([]string{"--net=/proc/self/fd/3", "qemu-system-x86_64"}, q.args, args)...)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{q.slot.NS(), theirs, state}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check.OK(q.t, cmd.Start())
	theirs.Close()
	q.cmd, q.monitor = cmd, check.Get(net.FileConn(ours))(q.t).(*net.UnixConn)
	q.replies = json.NewDecoder(q.monitor)
	q.qmp("qmp_capabilities", "{}", nil)
}

// qmp runs a command, and returns the status in its answer if there is one.
func (q *plainQEMU) qmp(name, arguments string, rights []byte) string {
	q.t.Helper()
	check.OK(q.t, q.monitor.SetDeadline(time.Now().Add(requestPatience)))
	_, _, err := q.monitor.WriteMsgUnix(fmt.Appendf(nil, `{"execute":%q,"arguments":%s}`, name, arguments), rights, nil)
	check.OK(q.t, err)
	for {
		var reply struct {
			Return *struct{ Status string }
			Error  *struct{ Desc string }
		}
		if check.OK(q.t, q.replies.Decode(&reply)); reply.Error != nil {
			q.t.Fatalf("%s: %s", name, reply.Error.Desc)
		} else if reply.Return != nil {
			return reply.Return.Status
		}
	}
}

func (q *plainQEMU) awaitMigration() {
	for status := ""; status != "completed"; status = q.qmp("query-migrate", "{}", nil) {
		if status == "failed" {
			q.t.Fatal("the migration of plain QEMU failed")
		}
		time.Sleep(time.Millisecond)
	}
}

func (q *plainQEMU) kill() {
	if q.cmd != nil {
		_ = q.cmd.Process.Kill() // it may have ended by itself
		_ = q.cmd.Wait()
		q.monitor.Close()
		check.OK(q.t, q.slot.Close())
		q.cmd = nil
	}
}

func (q *plainQEMU) get(since time.Time) sample {
	transport := wakeTransport()
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return q.guest.Dial(ctx, q.img.Port) }
	return check.Get(getSince(q.t.Context(), transport, "http://localhost/", since))(q.t)
}

// save flushes nothing, and does not wait for the process to be gone.
func (q *plainQEMU) save() sample {
	check.OK(q.t, os.Remove(q.state))
	state := check.Get(os.Create(q.state))(q.t)
	defer state.Close()
	q.qmp("migrate-set-parameters", `{"max-bandwidth":100000000000}`, nil)
	q.qmp("getfd", `{"fdname":"state"}`, unix.UnixRights(int(state.Fd())))
	time.Sleep(settling)
	defer q.kill()
	return timed(func() {
		q.qmp("stop", "{}", nil)
		q.qmp("migrate", `{"uri":"fd:state"}`, nil)
		q.awaitMigration()
	})
}

func (q *plainQEMU) restore() sample {
	q.prepare()
	time.Sleep(settling)
	start := time.Now()
	q.start("-incoming", "fd:5")
	q.awaitMigration()
	q.qmp("cont", "{}", nil)
	return q.get(start)
}
