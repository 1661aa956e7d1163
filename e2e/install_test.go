package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/check"
	"torpor/internal/testbin"
	"torpor/internal/torportest"
)

// makeInCopy runs make in a copy of what the install needs of the checkout, with the programs
// under test for its build. The copy is the caller's to remove.
func makeInCopy(t *testing.T, args ...string) (checkout string) {
	checkout = t.TempDir()
	runProgram(t, exec.Command("cp", "-r", "../Makefile", "../LICENSE", "../docs", "../packaging", checkout))
	check.OK(t, os.Mkdir(filepath.Join(checkout, "bin"), 0o755))
	check.OK(t, os.Symlink(testbin.Torpor(t), filepath.Join(checkout, "bin", "torpor")))
	check.OK(t, os.Symlink(testbin.Init(t), filepath.Join(checkout, "bin", "torpor-init")))
	cmd := exec.Command("make", append([]string{"-C", checkout, "--assume-old=build"}, args...)...)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=", "DPKG_DEB_COMPRESSOR_TYPE=none")
	runProgram(t, cmd)
	return checkout
}

func TestInstalledThenUpgradedByThePackageKeepsMemoryAndRefusesNoConnection(t *testing.T) {
	t.Parallel()
	prefix, unpacked := filepath.Join(t.TempDir(), "opt"), t.TempDir()
	config := filepath.Join(prefix, "etc", "torpor", "torpor.env")
	check.OK(t, os.MkdirAll(filepath.Dir(config), 0o755))
	check.OK(t, os.WriteFile(config, []byte("TORPOR_DOMAIN=mine\n"), 0o600))
	checkout := makeInCopy(t, "install", "deb", "PREFIX="+prefix, "VERSION=v1.2.3-4-gabc")
	deb := filepath.Join(checkout, "bin", "torpor_1.2.3+4+gabc_amd64.deb")
	runProgram(t, exec.Command("dpkg-deb", "--raw-extract", deb, unpacked))
	check.OK(t, os.RemoveAll(checkout))

	kept, err := os.ReadFile(config)
	check.OK(t, err)
	check.Equal(t, "the configuration after an install", string(kept), "TORPOR_DOMAIN=mine\n")
	for path, mode := range map[string]os.FileMode{
		"etc/torpor/torpor.env": 0o600, "usr/lib/systemd/system/torpor.service": 0o644, "usr/lib/systemd/system/torpor.socket": 0o644,
		"usr/share/bash-completion/completions/torpor": 0o644, "usr/share/zsh/vendor-completions/_torpor": 0o644,
		"usr/share/fish/vendor_completions.d/torpor.fish": 0o644, "usr/share/doc/torpor/production.md": 0o644, "DEBIAN/postinst": 0o755,
	} {
		if info, err := os.Stat(filepath.Join(unpacked, path)); err != nil || info.Mode() != mode || info.Size() == 0 {
			t.Errorf("the package's %s is %v, %v", path, info, err)
		}
	}
	t.Run("units", func(t *testing.T) {
		if _, err := exec.LookPath("systemd-analyze"); err != nil {
			t.Skip(err)
		}
		units := filepath.Join(prefix, "lib", "systemd", "system", "torpor.")
		if said := runProgram(t, exec.Command("systemd-analyze", "verify", units+"service", units+"socket")); strings.Contains(said, "torpor") {
			t.Error(said)
		}
	})

	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.OK(t, err)
	defer listener.Close()
	socket, err := listener.File()
	check.OK(t, err)
	defer socket.Close()
	s := torportest.New(t)
	s.Program, s.Inherit, s.Env = filepath.Join(prefix, "bin", "torpor"), []*os.File{socket}, []string{"TORPOR_INIT="}
	s.Wrap = []string{"sh", "-c", `cd / && LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" "$@"`}
	s.Start()
	check.Equal(t, "the address", s.Addr, listener.Addr().String())
	template := torportest.Template(t, "")
	s.Deploy("shop", template)
	s.Expect("shop", "/", "1")

	visitor := s.In(t) // a copy, whose address a start does not write
	j, stop, failure := &journal{app: "shop", path: "/files/app/journal"}, make(chan struct{}), make(chan error, 1)
	go func() { failure <- j.writeUntil(visitor, stop) }()
	s.Stop()
	check.OK(t, os.RemoveAll(prefix))
	s.Program = filepath.Join(unpacked, "usr", "bin", "torpor")
	s.Start()
	close(stop)
	check.OK(t, <-failure)
	j.check(t, s)
	s.Expect("shop", "/", "2")

	s.Deploy("blog", template)
	s.Expect("blog", "/", "1")
	s.Run("sleep", "blog")
	check.Equal(t, "the wake", s.Expect("blog", "/", "2").Wake(), "hibernated")
}
