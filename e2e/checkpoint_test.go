package e2e

import (
	"archive/tar"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

const withVolume = "[[volumes]]\nname = \"data\"\npath = \"/data\"\nsize = \"256MiB\"\n"

func checkpointsOf(s *torportest.Server, name string) []app.Checkpoint {
	return torportest.JSON[[]app.Checkpoint](s, "checkpoints", name)
}

func awaitDurable(t *testing.T, s *torportest.Server, name string) {
	t.Helper()
	testenv.Eventually(t, "the checkpoints are durable", func() bool {
		return !slices.ContainsFunc(checkpointsOf(s, name), func(c app.Checkpoint) bool { return !c.Durable })
	})
}

func TestCheckpointsAndForks(t *testing.T) {
	t.Parallel()
	s := torportest.Start(t, "--volumes", t.TempDir())
	s.Deploy("a", torportest.Template(t, withVolume))
	write := func(name, text string) {
		s.Put(name, "/files/app/f?nosync", text)
		s.Put(name, "/files/data/f?nosync", text)
	}
	expect := func(name, text, count string) {
		t.Helper()
		s.Expect(name, "/files/app/f", text)
		s.Expect(name, "/files/data/f", text)
		s.Expect(name, "/", count)
	}

	t.Log("restore rewinds memory, root and volume, and can be undone")
	write("a", "one")
	s.Expect("a", "/", "1")
	first := torportest.JSON[app.Checkpoint](s, "checkpoint", "a")
	write("a", "two")
	expect("a", "two", "2")
	s.Expect("a", "/", "3")
	s.Run("restore", "a", first.ID)
	expect("a", "one", "2")
	list := checkpointsOf(s, "a")
	if len(list) != 2 || first.ResumeGapMS <= 0 {
		t.Fatalf("after %+v the checkpoints are %+v", first, list)
	}
	s.Run("restore", "a", list[1].ID)
	expect("a", "two", "4")
	s.Refuse("no checkpoint", "restore", "a", "nothing")

	t.Log("a checkpoint holds what changed, and not what was deleted")
	s.Run("exec", "a", "--", "sh", "-c", "head -c 8388608 /dev/urandom > /data/big; head -c 8388608 /dev/urandom > /data/gone; sync; rm /data/gone")
	most := int64(10 << 20)
	if strings.Contains(s.Log(), "vmm=firecracker") {
		most += 8 << 20 // its disks have no discard
	}
	if c := torportest.JSON[app.Checkpoint](s, "checkpoint", "a"); c.DiskBytes < 8<<20 || c.DiskBytes > most {
		t.Errorf("8 MiB made a checkpoint of %d bytes", c.DiskBytes)
	}
	if c := torportest.JSON[app.Checkpoint](s, "checkpoint", "a"); c.DiskBytes > 256<<10 {
		t.Errorf("no change made a checkpoint of %d bytes", c.DiskBytes)
	}

	t.Log("no request fails under checkpoints")
	countOnceEach(t, s, "a", 5, 2, 40, func() { s.Run("checkpoint", "a") })

	t.Log("a fork is a copy, and outlives its original")
	s.Run("fork", "a", "b")
	s.Refuse("taken", "fork", "a", "b")
	write("a", "three")
	expect("b", "two", "85")
	write("b", "four")
	expect("a", "three", "85")

	t.Log("a checkpoint that is only in the store restores, also after a collection")
	awaitDurable(t, s, "a")
	s.Run("sleep", "a", "--to", "archived")
	s.Run("seeds", "gc")
	if c := checkpointsOf(s, "a")[0]; c.Local || s.Status("a").DiskBytes != 0 {
		t.Errorf("an archived app has local files: %+v", c)
	}
	s.Run("restore", "a", first.ID)
	expect("a", "one", "2")

	t.Log("a removed app can be had back")
	s.Run("rm", "a")
	s.Run("sleep", "b")
	expect("b", "four", "86")
	s.Run("undelete", "a")
	expect("a", "one", "3")
}

func TestVolumes(t *testing.T) {
	t.Parallel()
	s := torportest.Start(t)
	s.Deploy("a", torportest.Template(t, withVolume))
	s.Put("a", "/files/data/f?nosync", "kept")
	s.Expect("a", "/", "1")

	t.Log("a failed deploy leaves the volume, and the app's memory, as they were")
	s.Refuse("release command", "deploy", "--name", "a", torportest.Template(t, "release = \"echo spoilt > /data/f; sync; false\"\n"+withVolume))
	s.Expect("a", "/files/data/f", "kept")
	s.Expect("a", "/", "2")
	if list := checkpointsOf(s, "a"); len(list) != 1 || !strings.Contains(list[0].Reason, "failed") {
		t.Errorf("what it wrote while it was stopped is not kept: %+v", list)
	}

	t.Log("it outlives a deploy, and is checkpointed on schedule under an app that never sleeps")
	s.Deploy("a", torportest.Template(t, withVolume+"[checkpoints]\nevery = \"1s\"\nkeep = 2\n"))
	s.Expect("a", "/files/data/f", "kept")
	testenv.Eventually(t, "old scheduled checkpoints have been pruned", func() bool {
		kept := slices.DeleteFunc(checkpointsOf(s, "a"), func(c app.Checkpoint) bool { return c.Reason != "on schedule" })
		return len(kept) == 2 && len(eventsOf(s, "a", "checkpoint")) > 5 && !s.Status("a").Durable.IsZero()
	})

	t.Log("after a crash, one more is taken, and then no copies of it push the others out")
	s.Kill()
	s.Start()
	time.Sleep(3 * time.Second)
	if list := checkpointsOf(s, "a"); time.Since(list[len(list)-2].Created) < 3*time.Second {
		t.Errorf("the checkpoints are %+v", list)
	}

	t.Log("it outlives a rollback, and grows")
	s.Run("rollback", "a")
	s.Refuse("shrink", "volume", "grow", "a", "data", "128MiB")
	s.Run("volume", "grow", "a", "data", "1GiB")
	s.Expect("a", "/files/data/f", "kept")
	if kib, _ := strconv.Atoi(strings.TrimSpace(s.Run("exec", "a", "--", "sh", "-c", "df -k /data | awk 'NR == 2 { print $2 }'"))); kib < 900<<10 {
		t.Errorf("the grown volume has %d KiB", kib)
	}

	t.Log("an export can be imported; a broken one changes nothing")
	exported := s.Run("volume", "export", "a", "data")
	if names := tarNames(t, exported); !slices.Contains(names, "f") {
		t.Fatalf("the export holds %v", names)
	}
	s.Put("a", "/files/data/f", "changed")
	s.Put("a", "/files/data/extra", "x")
	importVolume := func(archive string) torportest.Result {
		cmd := s.Command("volume", "import", "a", "data")
		cmd.Stdin = strings.NewReader(archive)
		return s.Finish(cmd)
	}
	for _, broken := range []string{"", strings.Repeat("not a tar archive", 100)} {
		if r := importVolume(broken); r.Status == 0 || !strings.Contains(r.Stderr, "tar") {
			t.Errorf("a broken import gave %+v", r)
		}
	}
	s.Expect("a", "/files/data/f", "changed")
	if r := importVolume(exported); r.Status != 0 {
		t.Fatal(r)
	}
	s.Expect("a", "/files/data/f", "kept")
	if res := s.Do("GET", "a", "/files/data/extra", ""); res.Status != 404 {
		t.Errorf("a file from before the import gave %d", res.Status)
	}
	s.Refuse("mounted", "volume", "rm", "a", "data")
}

func tarNames(t *testing.T, archive string) (names []string) {
	for r := tar.NewReader(strings.NewReader(archive)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return names
		} else if err != nil {
			t.Fatal(err)
		}
		names = append(names, strings.TrimPrefix(h.Name, "./"))
	}
}
