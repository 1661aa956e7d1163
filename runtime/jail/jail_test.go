package jail

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

func TestTwoServersNeverLendTheSameUser(t *testing.T) {
	open := func() *Users {
		users, err := OpenUsers()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { users.Close() })
		return users
	}
	takeFrom := func(users *Users, uid int) int {
		users.next = uid - firstUID
		got, err := users.Take()
		if err != nil {
			t.Fatal(err)
		}
		return got
	}
	one, other := open(), open()
	uid := takeFrom(one, firstUID+one.next)
	if takeFrom(one, uid) == uid || takeFrom(other, uid) == uid {
		t.Errorf("uid %d was lent twice", uid)
	}
	if err := one.Release(uid); err != nil {
		t.Fatal(err)
	}
	if got := takeFrom(other, uid); got != uid {
		t.Errorf("got uid %d, want the released %d", got, uid)
	}
}

func TestTheServersCgroupIsFoundInEachLayout(t *testing.T) {
	unified := t.TempDir()
	service := filepath.Join(unified, "torpor.service")
	if err := os.Mkdir(service, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(service, "cgroup.controllers"), []byte("cpu io memory\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	v1 := func(at, root, controller string) *procfs.MountInfo {
		return &procfs.MountInfo{FSType: "cgroup", Root: root, MountPoint: at, SuperOptions: map[string]string{controller: ""}}
	}
	mounts := []*procfs.MountInfo{
		{FSType: "ext4", Root: "/", MountPoint: "/"},
		{FSType: "cgroup2", Root: "/", MountPoint: unified},
		v1("/cg/cpu,cpuacct", "/", "cpu"), v1("/cg/pids", "/container", "pids"), v1("/cg/freezer", "/", "freezer"),
	}
	delegated := []hierarchy{{service, true, []string{"memory", "cpu"}}}
	for name, c := range map[string]struct {
		groups []procfs.Cgroup
		want   []hierarchy
	}{
		"version 2":                {[]procfs.Cgroup{{Path: "/torpor.service"}}, delegated},
		"version 2, already moved": {[]procfs.Cgroup{{Path: "/torpor.service/" + serverLeaf}}, delegated},
		"version 1, in a container": {
			[]procfs.Cgroup{
				{HierarchyID: 1, Controllers: []string{"cpu", "cpuacct"}, Path: "/a"},
				{HierarchyID: 2, Controllers: []string{"pids"}, Path: "/container"},
				{HierarchyID: 3, Controllers: []string{"freezer"}, Path: "/"},
				{Path: "/"},
			},
			[]hierarchy{{"/cg/cpu,cpuacct/a", false, []string{"cpu"}}, {"/cg/pids", false, []string{"pids"}}},
		},
	} {
		if got := locate(c.groups, mounts); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAJailedProgramWritesOnlyItsOwnFiles(t *testing.T) {
	net, err := os.Open("/proc/self/ns/net")
	if err != nil {
		t.Fatal(err)
	}
	defer net.Close()
	j := Jail{Root: filepath.Join(t.TempDir(), "root"), UID: firstUID - 1, NetNS: net, ReadOnly: Libraries("/usr"), Files: t.TempDir()}
	j.ReadOnly["/sh"] = "/bin/sh"
	if err := os.Chown(j.Files, j.UID, j.UID); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	cmd := exec.Command("/sh", "-c", "echo /dev/* /etc/*; echo mine >/vm/file; echo >/other")
	cmd.Stdout = &out
	child, err := j.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	<-child.Done()
	if child.Err() == nil {
		t.Error("it wrote to its root")
	}
	if want := "/dev/null /etc/ld.so.cache\n"; out.String() != want {
		t.Errorf("it saw %q, want %q", &out, want)
	}
	if data, err := os.ReadFile(filepath.Join(j.Files, "file")); string(data) != "mine\n" {
		t.Errorf("its own file holds %q: %v", data, err)
	}
}
