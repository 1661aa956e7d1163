package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

func TestOperating(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t, 2*app.GiB)
	s := torportest.New(t)
	s.Data = disk.path("data")
	s.Start()
	template := torportest.Template(t, "disk = \"64MiB\"\n"+neverIdle)
	s.Deploy("seed", template)
	s.Run("sleep", "seed")
	for _, c := range []struct {
		name string
		test func(*testing.T, *torportest.Server, string)
	}{
		{"full-disk", func(t *testing.T, s *torportest.Server, name string) {
			operatingOnAFullDisk(t, s, name, disk, template)
		}},
		{"redis-down", operatingWhileRedisIsDown},
		{"other-vmm", operatingAfterAVMMUpgrade},
		{"greedy-guest", operatingBesideAGreedyGuest},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := s.In(t)
			s.Run("create", c.name, "--from", "seed")
			s.Expect(c.name, "/", "1")
			c.test(t, s, c.name)
			s.Run("rm", c.name)
		})
	}
}

func operatingOnAFullDisk(t *testing.T, s *torportest.Server, name string, disk smallDisk, template string) {
	s.Put(name, "/files/app/before", "kept")
	s.Put(name, "/files/dev/shm/memory?nosync", strings.Repeat("in memory ", 100_000))
	defer disk.free(t)
	disk.fill(t)
	for _, args := range [][]string{{"sleep", name}, {"checkpoint", name}, {"fork", name, "copy"}, {"deploy", template, "--name", "new"}} {
		s.Refuse("the data disk", args...)
	}
	check.Equal(t, "the wake on a full disk", s.Expect(name, "/", "2").Wake(), "")

	// An fsync waits for room: after an error, the guest's filesystem would stay read-only.
	j, written := &journal{app: name, path: "/files/app/journal"}, make(chan error, 1)
	go func() { written <- j.write(s) }()
	testenv.Eventually(t, "the app has the record", func() bool { return s.Do("GET", name, j.path, "").Body == "1\n" })
	s.Expect(name, "/files/app/before", "kept")
	disk.free(t)
	check.OK(t, <-written)

	s.Run("sleep", name, "--to", "archived") // so that nothing comes from the page cache
	s.Expect(name, "/", "3")
	check.Equal(t, "the copies in memory", strings.Count(s.Get(name, "/files/dev/shm/memory").Body, "in memory "), 100_000)
	j.check(t, s)
}

func operatingWhileRedisIsDown(t *testing.T, s *torportest.Server, name string) {
	// A directory in the socket's place keeps Redis from starting again.
	socket := filepath.Join(s.Data, "redis", "redis.sock")
	check.OK(t, os.Remove(socket))
	check.OK(t, os.Mkdir(socket, 0o700))
	defer syscall.Rmdir(socket) //nolint:errcheck // it is gone unless the test failed
	signalChildren(s, syscall.SIGKILL, "redis")
	s.Refuse("Redis", "domain", "add", name, "down.example")
	for i, state := range []app.State{app.Paused, app.Hibernated, app.Archived} {
		sleepTo(t, s, name, state)
		check.Equal(t, "the wake", s.Expect(name, "/", strconv.Itoa(i+2)).Wake(), string(state))
	}
	check.OK(t, os.Remove(socket))
	api := s.Client()
	testenv.Eventually(t, "the outage's events are stored", func() bool {
		events, _ := api.Events(t.Context(), name)
		return slices.ContainsFunc(events, func(e app.Event) bool { return e.Wake != nil && e.Wake.From == string(app.Archived) })
	})
}

func operatingAfterAVMMUpgrade(t *testing.T, s *torportest.Server, name string) {
	s.Put(name, "/files/app/row?nosync", "kept")
	s.Run("sleep", name)
	imageDir := filepath.Dir(newestMark(s))
	// A root of its own, since opening the server's would clear its scratch files.
	view := t.TempDir()
	check.OK(t, os.Symlink(filepath.Join(s.Data, "apps"), filepath.Join(view, "apps")))
	root, err := storage.Open(view, t.TempDir(), nil)
	check.OK(t, err)
	dir, image := root.App(filepath.Base(filepath.Dir(imageDir))), &storage.Image{ID: filepath.Base(imageDir)}
	mark, err := dir.ReadMark(t.Context(), image)
	check.OK(t, err)
	mark.Snapshot.Identity.Version = "0.9.1"
	check.OK(t, dir.WriteMark(image, mark))

	check.Equal(t, "the wake", s.Expect(name, "/files/app/row", "kept").Wake(), app.FromBoot)
	testenv.Eventually(t, "an event names the version", func() bool { return strings.Contains(s.Run("events", name), "version 0.9.1") })
}

func operatingBesideAGreedyGuest(t *testing.T, s *torportest.Server, name string) {
	before := len(s.Processes())
	for _, script := range []string{
		"cat /dev/urandom >/app/all 2>/dev/null; sync; [ $(stat -f -c %a /app) -lt 16 ]",
		"timeout 2 yes flood >/proc/$(pidof app)/fd/1; true",
	} {
		s.Run("exec", name, "--", "sh", "-c", script)
	}
	if used := app.Size(s.Status(name).DiskBytes); used > (64+128+8)*app.MiB {
		t.Errorf("a guest with 64 MiB of disk and 128 MiB of memory takes %s", used)
	}
	if log := s.Run("logs", name, "--tail", "0"); len(log) > 8<<20 || !strings.Contains(log, "flood") {
		t.Errorf("its log has %d bytes", len(log))
	}

	greed := s.Command("exec", name, "--", "sh", "-c", "yes flood >/proc/$(pidof app)/fd/1 & while :; do :; done & f() { f | f & sleep 600; }; echo go; f 2>/dev/null")
	started, err := greed.StdoutPipe()
	check.OK(t, err)
	check.OK(t, greed.Start())
	_, err = started.Read(make([]byte, 1))
	check.OK(t, err)
	for i := range 3 {
		s.Expect("seed", "/", strconv.Itoa(i+1))
		sleepTo(t, s, "seed", app.Hibernated)
	}
	if now := len(s.Processes()); now > before+8 { // the pool of VMMs may have grown
		t.Errorf("the server had %d processes, and has %d", before, now)
	}
	_ = greed.Process.Kill() // the guest's kernel may have ended it
	_ = greed.Wait()
	signalChildren(s, syscall.SIGKILL, "qemu", "firecracker") // spares the test the wait for a guest that may be hung
	s.Expect("seed", "/", "4")
}
