package guest_test

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/vmtest"
	"torpor/overlay"
	"torpor/runtime"
	"torpor/runtime/guest"
)

func TestDisks(t *testing.T) {
	host := vmtest.Host(t)
	disks := []*overlay.File{
		newDisk(t, accounts+"mkdir -m 750 data; echo seeded >data/file; chown -R 1000:44 data"),
		newDisk(t, "echo service >which"),
		newDisk(t, ""),
		newDisk(t, ""),
	}
	layout := guest.Layout{
		Roots:   []guest.Root{{Name: "app", Disk: 0}, {Name: "db", Disk: 1}},
		Volumes: []guest.Volume{{Disk: 3, Root: "app", Path: "/data/inner"}, {Disk: 2, Root: "app", Path: "/data"}, {Disk: 2, Root: "db", Path: "/shared"}},
	}
	all, everything := slices.Clone(disks), layout
	for n := len(all); n < runtime.MaxDisks; n++ {
		all = append(all, newDisk(t, fmt.Sprintf("echo %d >number", n)))
		everything.Volumes = append(slices.Clip(everything.Volumes), guest.Volume{Disk: n, Root: "app", Path: fmt.Sprintf("/v/%02d", n)})
	}
	m := boot(t, host, everything, all...)

	t.Run("AreInOrder", func(t *testing.T) {
		m.expect(t, "echo $(cat /v/*/number)", "4 5 6 7 8 9 10 11 12 13 14 15")
	})

	t.Run("ANewVolumeIsLikeItsMountPoint", func(t *testing.T) {
		m.expect(t, "echo $(stat -c '%u:%g %a' /data /data/file) $(cat /data/file) $(ls -A /data)", "1000:44 750 1000:44 644 seeded file inner")
	})

	t.Run("AVolumeWithNoMountPointBelongsToTheApp", func(t *testing.T) {
		p := shell("", "ls -A /data/inner; touch /data/inner/mine")
		if p.User = "web"; m.output(t, p) != "" {
			t.Error("the volume is not empty")
		}
	})

	t.Run("RootsAreApartAndCanShareAVolume", func(t *testing.T) {
		p := shell("", "cat /which /shared/file; [ ! -e /data ]")
		if p.Root = "db"; m.output(t, p) != "service\nseeded\n" {
			t.Error("the service sees other files")
		}
	})

	t.Run("FilesAreCopiedExactly", func(t *testing.T) {
		const list = `cd /tree; find . | sort | xargs stat -c '%N %A %u:%g %Y %h' ; cat sub/file`
		want := m.sh(t, `mkdir -p /tree/sub /tree/empty; cd /tree; echo text >sub/file; chown 5:6 sub/file sub; chmod 6751 sub/file; chmod 1770 sub
			ln sub/file hard; ln -s /nowhere soft; mkfifo pipe; touch -d '2001-02-03 04:05' sub/file sub empty .; `+list)
		var archive bytes.Buffer
		check.OK(t, m.Archive(deadline(t), "app", []string{"/tree"}, &archive))
		p := shell("", "mkdir -p /tree/soft/in /tree/sub; echo old >/tree/sub/file; touch /tree/empty")
		p.Root = "db"
		m.output(t, p)
		check.OK(t, m.Extract(deadline(t), "db", "/", &archive))
		if p.Argv[2] = list; m.output(t, p) != want+"\n" {
			t.Errorf("got\n%swant\n%s", m.output(t, p), want)
		}
		check.OK(t, m.Remove(deadline(t), "app", []string{"/tree/soft", "/tree/sub", "/tree/missing", "/tree/hard/below", "/v/04"}))
		m.expect(t, "echo $(ls /tree) / $(ls /v/04)", "empty hard pipe /")
	})

	t.Run("BadArchivesAndPathsAreErrors", func(t *testing.T) {
		check.ErrorSays(t, m.Extract(deadline(t), "app", "/", bytes.NewReader(bytes.Repeat([]byte("not tar"), mib))), "read the archive")
		check.ErrorSays(t, m.Archive(deadline(t), "app", []string{"/missing"}, nil), "missing")
		check.ErrorSays(t, m.Remove(deadline(t), "other", []string{"/x"}), `no root named "other"`)
	})

	t.Run("DatabasesOutsideVolumesAreFound", func(t *testing.T) {
		m.sh(t, `mkdir /app; for f in /app/new /app/old.db /app/logged.db /data/safe.db; do printf 'SQLite format 3\0' >$f; done
			echo text | tee /app/notes.db >/app/logged.db-wal; touch -d 2001-01-01 /app/old.db /app/logged.db`)
		got := check.Get(m.DataFiles(deadline(t), time.Now().Add(-time.Hour)))(t)
		if want := []string{"/app/logged.db", "/app/logged.db-wal", "/app/new"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})

	t.Run("AVolumeKeepsSyncedDataAndGrows", func(t *testing.T) {
		m.sh(t, "rm /data/file /data/safe.db; echo unsynced >/data/kept")
		check.OK(t, m.Sync(deadline(t), true))
		m.vm.Kill()
		check.OK(t, disks[2].Grow(1024*mib))
		m := boot(t, host, layout, disks...)
		m.expect(t, "echo $(ls /data) $(cat /data/kept)", "inner kept unsynced")
		if free := check.Get(strconv.Atoi(m.sh(t, "stat -f -c %a /data")))(t); free*4096 < 800*mib {
			t.Errorf("only %d blocks are free", free)
		}
	})
}
