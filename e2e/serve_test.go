package e2e

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/doctor"
	"torpor/internal/torportest"
)

func TestServeKeepsAppsThroughAStopAKillAndTheLossOfRedis(t *testing.T) {
	s := torportest.New(t)
	s.Data = filepath.Join(s.Data, strings.Repeat("longer-than-a-socket's-path", 4))
	s.Start()
	node := s.Deploy("shop", torportest.Template(t, "")).Node
	s.Expect("shop", "/", "1")

	slow, err := s.HTTP().Get(s.URL("shop", "/slow/1s"))
	check.OK(t, err)
	defer slow.Body.Close()
	follower := s.Command("logs", "shop", "-f")
	followed, err := follower.StdoutPipe()
	check.OK(t, err)
	check.OK(t, follower.Start())
	_, err = bufio.NewReader(followed).ReadString('\n')
	check.OK(t, err)
	s.Stop()
	body, err := io.ReadAll(slow.Body)
	check.OK(t, err)
	check.Equal(t, "the answer in flight at SIGTERM", string(body), "start\nend\n")
	check.OK(t, follower.Wait())
	s.Refuse("no server is running", "list")

	s.Start()
	check.Equal(t, "the state after SIGTERM", s.Status("shop").State, app.Hibernated)
	s.Expect("shop", "/", "2")
	s.Run("sleep", "shop")
	s.Kill()
	check.OK(t, os.RemoveAll(filepath.Join(s.Data, "redis")))
	s.Start()
	s.Expect("shop", "/", "3")
	check.Equal(t, "the node", s.Status("shop").Node, node)
}

// pathWithout returns a PATH of what a server needs, less one program.
func pathWithout(t *testing.T, missing string) string {
	dir := t.TempDir()
	for _, program := range []string{"qemu-system-x86_64", "redis-server", "mke2fs", "mmdebstrap"} {
		if path, err := exec.LookPath(program); err == nil && program != missing {
			check.OK(t, os.Symlink(path, filepath.Join(dir, program)))
		}
	}
	return "PATH=" + dir
}

func TestServeRefusesWithOneMessageAndLeavesNothing(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check.OK(t, err)
	defer taken.Close()
	for message, env := range map[string]string{
		"is in use":                       "TORPOR_LISTEN=" + taken.Addr().String(),
		"apt-get install qemu-system-x86": pathWithout(t, "qemu-system-x86_64"),
		"apt-get install redis-server":    pathWithout(t, "redis-server"),
		"needs TORPOR_SECRET_KEY":         "TORPOR_STORE=s3://bucket/prefix",
		"64 hex digits":                   "TORPOR_SECRET_KEY=short",
		"is not a size":                   "TORPOR_MEMORY_BUDGET=much",
		"is not a host name":              "TORPOR_DOMAIN=https://example.com",
		"needs certificates":              "TORPOR_TLS_LISTEN=127.0.0.1:0",
		"run it with sudo":                "",
	} {
		s := torportest.New(t)
		cmd := s.Command("serve", "--vmm", "qemu")
		if env != "" {
			cmd.Env = append(cmd.Env, env)
		} else { // another user may not be able to reach the program by its path
			program, err := os.Open(cmd.Path)
			check.OK(t, err)
			defer program.Close()
			cmd.Path, cmd.ExtraFiles = "/proc/self/fd/3", []*os.File{program}
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		if r := s.Finish(cmd); r.Status != 1 || strings.Count(r.Stderr, "\n") != 1 || !strings.Contains(r.Stderr, message) {
			t.Errorf("got %+v, want one line that says %q", r, message)
		}
		if _, err := os.Stat(s.Data); err == nil {
			t.Errorf("%q left the data directory", message)
		}
	}
}

func TestServeTakesSystemdsSocketAndSaysWhenItIsReady(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.OK(t, err)
	defer listener.Close()
	socket, err := listener.File()
	check.OK(t, err)
	defer socket.Close()
	notices, err := net.ListenPacket("unixgram", "@"+t.Name())
	check.OK(t, err)
	defer notices.Close()

	s := torportest.New(t)
	cmd := s.Command("serve")
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `LISTEN_PID=$$ exec "$0" "$@"`}, cmd.Args...)
	cmd.Env, cmd.ExtraFiles = append(cmd.Env, "LISTEN_FDS=1", "NOTIFY_SOCKET=@"+t.Name()), []*os.File{socket}
	check.OK(t, cmd.Start())
	defer func() {
		check.OK(t, cmd.Process.Signal(syscall.SIGTERM))
		check.OK(t, cmd.Wait())
	}()
	check.OK(t, notices.SetDeadline(time.Now().Add(2*time.Minute)))
	notice := make([]byte, 100)
	n, _, err := notices.ReadFrom(notice)
	check.OK(t, err)
	check.Equal(t, "the first notice", string(notice[:n]), "READY=1")
	s.Addr = listener.Addr().String()
	s.Get("torpor", "/readyz")
	check.Equal(t, "the number of apps", len(torportest.JSON[[]client.App](s, "list")), 0)
	s.Refuse("another server is using", "serve", "--listen", "127.0.0.1:0")
}

func TestDoctorPassesHereAndNamesTheFixForWhatIsMissing(t *testing.T) {
	s := torportest.New(t)
	s.Run("setup")
	findings := torportest.JSON[[]doctor.Finding](s, "doctor")
	for _, name := range []string{"root", "KVM", "QEMU", "Firecracker", "reflinks", "disk latency", "guest kernel"} {
		if !slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Name == name && f.Detail != "" }) {
			t.Errorf("nothing is said of %s in %+v", name, findings)
		}
	}
	s.Env = []string{pathWithout(t, "mke2fs")}
	if r := s.Try("doctor"); r.Status != 1 || !strings.Contains(r.Stdout, "apt-get install e2fsprogs") {
		t.Errorf("got %+v", r)
	}
}
