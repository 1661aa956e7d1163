//go:build bench

package loadtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/check"
	"torpor/internal/testenv"
)

const hostMAC, sandboxMAC = "06:00:0a:4d:00:01", "06:00:0a:4d:00:02"

// gvisorSettings are those whose best values depend on the machine and the app.
type gvisorSettings struct {
	platform   string
	background bool // pages are loaded while the app already runs
}

func (s gvisorSettings) String() string {
	return fmt.Sprintf("--platform=%s, restore --background=%t", s.platform, s.background)
}

// gvisor is an app in runsc, on a veth pair that is prepared off the clock.
type gvisor struct {
	gvisorSettings
	t             *testing.T
	dir           string // the bundle, and all else
	host, ip, url string
	id            string // of the container that exists
	containers    int
}

// newGVisor leaves the app running, with the settings that restored it fastest. Each needs its own number.
func newGVisor(t *testing.T, img image, number int, kvm bool) *gvisor {
	g := &gvisor{t: t, dir: t.TempDir(), host: fmt.Sprintf("10.77.%d.1", number), ip: fmt.Sprintf("10.77.%d.2", number)}
	g.url = fmt.Sprintf("http://%s:%d/", g.ip, img.Port)
	g.connect(fmt.Sprint("gvisor", number))
	img.writeBundle(t, g.dir, g.path("net"))
	t.Cleanup(g.delete)

	platforms := []string{"systrap"} // ptrace is the slower one that it replaced
	if kvm {
		platforms = append(platforms, "kvm")
	}
	times := map[gvisorSettings][]float64{}
	for _, g.platform = range platforms {
		g.start()
		for i := range 2 * min(scaled(t, 3), 5) {
			g.background = i%2 == 0
			g.checkpoint()
			if first, err := g.restore(false); err == nil {
				times[g.gvisorSettings] = append(times[g.gvisorSettings], first.ms())
			}
		}
	}
	running := g.platform
	for settings := range times {
		if spread(times[settings]).P50 < spread(times[g.gvisorSettings]).P50 {
			g.gvisorSettings = settings
		}
	}
	if g.platform != running {
		g.start()
	}
	return g
}

func (g *gvisor) path(name string) string { return filepath.Join(g.dir, name) }

func (g *gvisor) connect(link string) {
	check.OK(g.t, os.WriteFile(g.path("net"), nil, 0o600))
	command(g.t, "unshare", "--net="+g.path("net"), "ip", "link", "set", "lo", "up")
	g.t.Cleanup(func() { check.OK(g.t, unix.Unmount(g.path("net"), unix.MNT_DETACH)) })
	command(g.t, "ip", "link", "add", link, "address", hostMAC, "type", "veth", "peer", "name", "eth0", "address", sandboxMAC, "netns", g.path("net"))
	g.t.Cleanup(func() { command(g.t, "ip", "link", "delete", link) })
	command(g.t, "ip", "address", "add", g.host+"/30", "dev", link)
	command(g.t, "ip", "link", "set", link, "up")
	command(g.t, "ip", "neighbour", "add", g.ip, "lladdr", sandboxMAC, "dev", link)
}

// address is needed before each start, since runsc takes the address from the namespace's kernel.
func (g *gvisor) address() {
	command(g.t, "nsenter", "--net="+g.path("net"), "sh", "-ec", fmt.Sprintf(
		"ip address replace 127.0.0.1/8 dev lo; ip address replace %s/30 dev eth0; ip link set eth0 up; ip neighbour replace %s lladdr %s dev eth0",
		g.ip, g.host, hostMAC))
}

// runsc writes to a file: the sandbox would keep a pipe open.
func (g *gvisor) runsc(args ...string) {
	g.t.Helper()
	log := check.Get(os.OpenFile(g.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))(g.t)
	defer log.Close()
	// No cgroup, no overlay to save, and no check that the bundle is the same.
	cmd := exec.Command("runsc", slices.Concat([]string{
		"--root", g.path("state"), "--platform", g.platform, "--network=sandbox", "--ignore-cgroups",
		"--overlay2=none", "--restore-spec-validation=ignore",
	}, args, []string{g.id})...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = g.dir, log, log
	if err := cmd.Run(); err != nil {
		g.t.Fatalf("runsc %s: %v\n%s", args[0], err, check.Get(os.ReadFile(log.Name()))(g.t))
	}
}

func (g *gvisor) delete() {
	if g.id != "" {
		g.runsc("delete", "--force")
		g.id = ""
	}
}

func (g *gvisor) next() {
	g.delete()
	g.address()
	g.containers++
	g.id = fmt.Sprintf("bench-%d-%s-%d", os.Getpid(), g.ip, g.containers)
}

func (g *gvisor) start() {
	g.next()
	g.runsc("run", "--detach")
	testenv.Eventually(g.t, "the app answers in gVisor", func() bool {
		_, err := get(g.t.Context(), wakeTransport(), g.url)
		return err == nil
	})
}

// checkpoint flushes nothing, and does not wait for the sandbox to be gone.
func (g *gvisor) checkpoint() sample {
	time.Sleep(settling)
	images := g.path(fmt.Sprint("image-", g.containers%2)) // the other may still be loading
	check.OK(g.t, os.RemoveAll(images))
	return timed(func() { g.runsc("checkpoint", "--image-path", images, "--compression=none") })
}

// restore with pooled creates the sandbox off the clock, as Torpor's pool does its VMMs.
// After a failed first request, which it returns, the app is started afresh.
func (g *gvisor) restore(pooled bool) (sample, error) {
	images := g.path(fmt.Sprint("image-", g.containers%2))
	if g.next(); pooled {
		g.runsc("create")
	}
	time.Sleep(settling)
	start := time.Now()
	g.runsc("restore", "--detach", "--image-path", images, fmt.Sprint("--background=", g.background))
	first, err := getSince(g.t.Context(), wakeTransport(), g.url, start)
	if err != nil {
		g.start()
	}
	return first, err
}
