package overlay

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/check"
	"torpor/internal/testenv"
)

func mountLine(t testing.TB, path string) string {
	table, err := os.ReadFile("/proc/self/mountinfo")
	check.OK(t, err)
	for line := range strings.Lines(string(table)) {
		if strings.Fields(line)[4] == path {
			return line
		}
	}
	return ""
}

func smallDisk(t testing.TB, size int) string {
	dir := t.TempDir()
	check.OK(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", size)))
	t.Cleanup(func() { check.OK(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// fillDisk leaves no space, until the returned function is called.
func fillDisk(t testing.TB, dir string) func() {
	path := filepath.Join(dir, "filler")
	if err := os.WriteFile(path, make([]byte, 16*mib), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	return func() { check.OK(t, os.Remove(path)) }
}

func wantNoSpace(t *testing.T, what string, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), unix.ENOSPC.Error()) {
		t.Fatalf("%s on a full disk: %v", what, err)
	}
}

func TestFullDiskIsAnErrorAndLosesNothing(t *testing.T) {
	dir, want := smallDisk(t, 4*mib), noise(1, mib)
	f := mustCreate(t, dir, nil, 2*mib)
	put(t, f, want, 0)
	free := fillDisk(t, dir)
	_, err := f.WriteAt(want, mib)
	wantNoSpace(t, "WriteAt", err)
	wantNoSpace(t, "Flush", f.Flush())
	wantNoSpace(t, "PrepareSeal", f.PrepareSeal())
	_, v := runVMM(t, mount(t), f, unix.O_DIRECT)
	wantNoSpace(t, "a guest's write", v.try("Write", Call{Off: mib, Data: want}))
	free()
	check.OK(t, f.Flush())
	check.OK(t, f.Close())
	same(t, "reopened", content(t, mustOpen(t, dir, nil)), append(want, make([]byte, mib)...))
}

func TestFailedWritebackFailsSyncAndKeepsTheGuestsMemory(t *testing.T) {
	dir, want := smallDisk(t, 4*mib), noise(1, 2*mib)
	f := mustCreate(t, dir, nil, 2*mib)
	d, v := runVMM(t, mount(t), f, 0)
	free := fillDisk(t, dir)
	v.do("Store", Call{Data: want})
	wantNoSpace(t, "Sync", d.Sync(fileName))
	wantNoSpace(t, "Sync with no dirty page left", d.Sync(fileName))
	v.do("Evict", Call{})
	same(t, "memory after eviction", v.do("Load", Call{Len: 2 * mib}), want)
	free()
	copy(want[100:], "newer")
	v.do("Store", Call{Off: 100, Data: []byte("newer")})
	check.OK(t, d.Sync(fileName))
	same(t, "the file", content(t, f), want)
}

func TestGuestsFsyncWaitsForRoom(t *testing.T) {
	dir, want := smallDisk(t, 4*mib), noise(1, mib)
	f := mustCreate(t, dir, nil, mib)
	d, v := runVMM(t, mount(t), f, 0)
	free := fillDisk(t, dir)
	v.do("Store", Call{Data: want})
	wantNoSpace(t, "Sync", d.Sync(fileName))
	synced := make(chan error)
	go func() { synced <- v.try("Fsync", Call{}) }()
	select {
	case err := <-synced:
		t.Fatalf("fsync on a full disk returned %v", err)
	case <-time.After(300 * time.Millisecond):
	}
	free()
	check.OK(t, <-synced)
	same(t, "the file", content(t, f), want)
}

func TestPagesLostPastTheLimitAreErrorsNotOldData(t *testing.T) {
	dir := smallDisk(t, mib)
	a := &attachment{file: mustCreate(t, dir, nil, mib), heldBytes: maxHeldBytes}
	free := fillDisk(t, dir)
	wantNoSpace(t, "writeback", a.writeBack(noise(1, BlockSize), 0))
	free()
	if read, flush := a.read(make([]byte, 10), 5), a.flush(); !errors.Is(read, errLost) || !errors.Is(flush, errLost) {
		t.Fatalf("read: %v; flush: %v", read, flush)
	}
	check.OK(t, a.writeBack(noise(2, BlockSize), 0))
	check.OK(t, a.flush())
}

func TestKilledHelperIsReplaced(t *testing.T) {
	fe, f := mount(t), mustCreate(t, t.TempDir(), nil, BlockSize)
	d, v := runVMM(t, fe, f, 0)
	v.do("Store", Call{Data: noise(1, BlockSize)})
	check.OK(t, fe.helper.cmd.Process.Kill())
	check.OK(t, d.Sync(fileName))
	same(t, "the file", content(t, f), noise(1, BlockSize))
}

// serveUntilKilled says where its file is, and at a line of input starts a Sync that cannot end.
func serveUntilKilled(dir string) {
	fe, err := Mount(filepath.Join(dir, "mnt"))
	if err != nil {
		panic(err)
	}
	f, err := Create(filepath.Join(dir, "overlay"), nil, mib)
	if err != nil {
		panic(err)
	}
	d, _ := fe.NewDir(0)
	if err := d.Attach(fileName, f); err != nil {
		panic(err)
	}
	f.writing.Lock()
	fmt.Println(filepath.Join(d.Path(), fileName), fe.helper.cmd.Process.Pid)
	_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
	go func() { panic(d.Sync(fileName)) }()
	for a := d.files[fileName].attachment.Load(); !a.wroteBack.Load(); {
		time.Sleep(time.Millisecond)
	}
	fmt.Println("syncing")
	_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
}

func TestKillingTheServerDuringSyncLeavesNothingHung(t *testing.T) {
	for name, helperToo := range map[string]bool{"helper unmounts": false, "next server unmounts": true} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			server := roleCommand("server", dir)
			in, err := server.StdinPipe()
			check.OK(t, err)
			out, err := server.StdoutPipe()
			check.OK(t, err)
			check.OK(t, server.Start())
			defer func() { _ = server.Process.Kill() }()
			var path, word string
			var helper int
			_, err = fmt.Fscanln(out, &path, &helper)
			check.OK(t, err)
			v := startVMM(t)
			v.do("Open", Call{Path: path})
			v.do("Store", Call{Data: noise(1, mib)})
			fmt.Fprintln(in)
			_, err = fmt.Fscanln(out, &word)
			check.OK(t, err)

			if helperToo {
				check.OK(t, server.Process.Signal(unix.SIGSTOP))
				check.OK(t, unix.Kill(helper, unix.SIGKILL))
			}
			check.OK(t, server.Process.Kill())
			_ = server.Wait()
			v.kill()
			testenv.Eventually(t, "the helper has exited", func() bool {
				stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", helper))
				return err != nil || strings.Contains(string(stat), ") Z ")
			})
			mnt := filepath.Join(dir, "mnt")
			if helperToo {
				fe, err := Mount(mnt)
				check.OK(t, err)
				check.OK(t, fe.Close())
			}
			if line := mountLine(t, mnt); line != "" {
				t.Fatalf("still mounted: %s", line)
			}
		})
	}
}
