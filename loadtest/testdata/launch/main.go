// Command launch starts an app and its services in one gVisor sandbox, as the guest's init does in
// a VM. Its argument is the JSON of the steps.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type step struct {
	Root, Dir, User    string
	Argv, Env, Volumes []string
	Port               int
	Once               bool
}

func main() {
	var steps []step
	check(json.Unmarshal([]byte(os.Args[1]), &steps))
	var last *exec.Cmd
	for _, s := range steps {
		last = s.start()
	}
	check(last.Wait())
}

func (s step) start() *exec.Cmd {
	user := s.user()
	cmd := exec.Command("/bin/sh", append([]string{"-c", `exec "$@"`, "sh"}, s.Argv...)...) // it searches the root's own PATH
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.Dir, s.Env, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: s.Root, Credential: user}
	for _, shared := range []string{"/dev", "/dev/shm", "/proc"} {
		if s.Root != "/" {
			check(syscall.Mount(shared, filepath.Join(s.Root, shared), "", syscall.MS_BIND, ""))
		}
	}
	for _, volume := range s.Volumes {
		dir := filepath.Join(s.Root, volume)
		check(os.MkdirAll(dir, 0o755))
		check(os.Chown(dir, int(user.Uid), int(user.Gid)))
	}
	if check(cmd.Start()); s.Once {
		check(cmd.Wait())
	}
	for ; s.Port != 0; time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", s.Port)); err == nil {
			check(conn.Close())
			break
		}
	}
	return cmd
}

func (s step) user() *syscall.Credential {
	name, _, _ := strings.Cut(s.User, ":")
	uid, gid := name, name
	passwd, _ := os.ReadFile(filepath.Join(s.Root, "etc/passwd")) // an image need not have one
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) > 3 && fields[0] == name {
			uid, gid = fields[2], fields[3]
		}
	}
	u, _ := strconv.Atoi(uid) // no user is root
	g, _ := strconv.Atoi(gid)
	return &syscall.Credential{Uid: uint32(u), Gid: uint32(g)}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
