package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/torportest"
)

func TestBackupOfALiveServerRestoresOnAnEmptyMachine(t *testing.T) {
	t.Parallel()
	s, file := torportest.Start(t), filepath.Join(t.TempDir(), "backup")
	s.Deploy("shop", torportest.Template(t, neverIdle+dataVolume), "--env", "SECRET=sealed")
	s.Put("shop", "/files/data/row", "old")
	s.Expect("shop", "/", "1")
	checkpoint := torportest.JSON[app.Checkpoint](s, "checkpoint", "shop")
	s.Put("shop", "/files/data/row?nosync", "new")
	for _, name := range []string{"asleep", "removed", "changing"} {
		s.Run("fork", "shop", name)
		s.Expect(name, "/", "2")
	}
	s.Run("sleep", "asleep")
	s.Run("rm", "removed")
	s.Run("domain", "add", "shop", "shop.example")
	s.Expect("shop", "/", "2")
	remote := remotely(s, "ci")
	remote.Refuse("no token may have", "backup", file)

	var beside errgroup.Group
	beside.Go(s.Command("env", "set", "changing", "VERSION=2").Run)
	beside.Go(s.Command("seeds", "gc").Run)
	s.Run("backup", file)
	check.OK(t, beside.Wait())
	check.Equal(t, "the wake after a backup", s.Expect("shop", "/", "3").Wake(), "")
	info, err := os.Stat(file)
	check.OK(t, err)
	check.Equal(t, "the backup's mode", info.Mode(), 0o600)
	s.Refuse("another server is using", "backup", "--restore", file)
	s.Stop()
	s.Refuse("is not empty", "backup", "--restore", file)
	s.Refuse("no server is running", "backup", file)
	check.OK(t, os.RemoveAll(s.Data))

	moved := torportest.New(t)
	moved.Addr = s.Addr
	moved.Run("backup", "--restore", file)
	moved.Start()
	check.Equal(t, "the state of a restored app", moved.Status("shop").State, app.Archived)
	moved.Run("undelete", "removed")
	for _, name := range []string{"shop.example", "asleep", "removed"} {
		moved.Expect(name, "/", "3")
		moved.Expect(name, "/files/data/row", "new")
	}
	moved.Expect("changing", "/files/data/row", "new")
	running := moved.Get("changing", "/env/VERSION").Body == "2"
	recorded := slices.Contains(strings.Fields(moved.Run("env", "list", "changing")), "VERSION")
	check.Equal(t, "whether the record has the variable", recorded, running)
	check.Equal(t, "the sealed variable", moved.Run("exec", "shop", "--", "sh", "-c", "echo $SECRET"), "sealed\n")
	moved.Run("restore", "shop", checkpoint.ID)
	moved.Expect("shop", "/", "2")
	moved.Expect("shop", "/files/data/row", "old")
	remote.Run("seeds", "verify")
}
