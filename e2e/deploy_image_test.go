package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"torpor/internal/check"
	"torpor/internal/torportest"
)

// imageFile is an entry of a layer.
type imageFile struct {
	tar.Header
	content string
}

func plainImageFile(name, content string) imageFile {
	return imageFile{tar.Header{Name: name, Mode: 0o644}, content}
}

func pushImage(t *testing.T, ref string, config v1.Config, layers ...[]imageFile) {
	image, err := mutate.Config(empty.Image, config)
	check.OK(t, err)
	for _, files := range layers {
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		for _, f := range files {
			f.Size = int64(len(f.content))
			check.OK(t, archive.WriteHeader(&f.Header))
			_, err := io.WriteString(archive, f.content)
			check.OK(t, err)
		}
		check.OK(t, archive.Close())
		image, err = mutate.AppendLayers(image, static.NewLayer(data.Bytes(), types.DockerUncompressedLayer))
		check.OK(t, err)
	}
	check.OK(t, crane.Push(image, ref))
}

func deployOfAnImageIsAsUnderDocker(t *testing.T, s *torportest.Server, name string) {
	images := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer images.Close()
	web, db := images.Listener.Addr().String()+"/web", images.Listener.Addr().String()+"/db"
	program, err := os.ReadFile(filepath.Join(torportest.Template(t, ""), "app"))
	check.OK(t, err)

	// An ordinary user can open port 80 only by the file's capability.
	const bindService = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	server := imageFile{tar.Header{Name: "bin/server", Mode: 0o755, PAXRecords: map[string]string{"SCHILY.xattr.security.capability": bindService}}, string(program)}
	lower := []imageFile{
		server, plainImageFile("etc/passwd", "web:x:1000:1001::/srv:/bin/sh\n"), plainImageFile("srv/gone", ""), plainImageFile("srv/opaque/old", ""),
		{tar.Header{Name: "data", Typeflag: tar.TypeDir, Mode: 0o700, Uid: 1000}, ""},
	}
	upper := func(version string) []imageFile {
		return []imageFile{
			plainImageFile("srv/.wh.gone", ""), plainImageFile("srv/opaque/.wh..wh..opq", ""), plainImageFile("../../srv/opaque/new", ""),
			{tar.Header{Name: "srv/setuid", Mode: 0o4755, Uid: 7, Gid: 8}, version},
			{tar.Header{Name: "srv/twin", Typeflag: tar.TypeLink, Linkname: "srv/setuid"}, ""},
		}
	}
	config := v1.Config{
		Entrypoint: []string{"server"}, Cmd: []string{"an argument"}, Env: []string{"PATH=/bin", "FROM_IMAGE=a=b"}, User: "web", WorkingDir: "/srv",
		ExposedPorts: map[string]struct{}{"80/tcp": {}}, Volumes: map[string]struct{}{"/data": {}},
	}
	pushImage(t, db, v1.Config{Cmd: []string{"/bin/server"}, Env: []string{"PORT=5432"}, ExposedPorts: map[string]struct{}{"5432/tcp": {}}},
		[]imageFile{server, plainImageFile("whose", "the service's root\n")})
	dir := t.TempDir()
	torportest.WriteFile(t, dir, "torpor.toml", fmt.Sprintf("image = %q\nmemory = '128MiB'\n[[services]]\nname = 'db'\nimage = %q", web, db))
	torportest.WriteFile(t, dir, "own", "")

	// The first is made on the host, and the second in a guest from the first.
	for i, version := range []string{"one", "two"} {
		pushImage(t, web, config, lower, upper(version))
		s.Deploy(name, dir)
		s.Expect(name, "/files/srv/twin", version)
		s.Expect(name, "/env/FROM_IMAGE", "a=b")
		s.Expect(name, "/files/proc/self/cmdline", "server\x00an argument\x00")
		check.Equal(t, "the guest's view", inGuest(s, name, `b=/run/torpor/busybox; $b id -u; $b id -g; pwd; echo * opaque/*; $b stat -c '%a %u:%g %h' setuid /app/own
			$b wget -qO- localhost:5432/files/whose; echo deployed >> /data/log; $b cat /data/log`),
			"1000\n1001\n/srv\nopaque setuid twin opaque/new\n4755 7:8 2\n644 1000:1001 1\nthe service's root\n"+strings.Repeat("deployed\n", i+1))
	}
}

func deployOfADockerfile(t *testing.T, s *torportest.Server, name string) {
	if _, err := exec.LookPath("buildah"); err != nil {
		t.Skip("needs buildah: apt-get install buildah")
	}
	storage := t.TempDir()
	t.Setenv("CONTAINERS_STORAGE_CONF", torportest.WriteFile(t, storage, "storage.conf",
		fmt.Sprintf("[storage]\ndriver = 'vfs'\ngraphroot = '%s/graph'\nrunroot = '%[1]s/run'\n", storage)))
	t.Setenv("TORPOR_BUILDER", "buildah")
	dir := torportest.Template(t, "command = []")
	torportest.WriteFile(t, dir, "Dockerfile", "FROM scratch\nARG COLOUR\nENV COLOUR=$COLOUR\nCOPY app /server\nEXPOSE 3000\nCMD [\"/server\"]\n")
	s.Deploy(name, dir, "--build-arg", "COLOUR=dark red")
	s.Expect(name, "/env/COLOUR", "dark red")
	s.Expect(name, "/env/PORT", "3000")
}
