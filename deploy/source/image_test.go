package source

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"torpor/app"
	"torpor/internal/check"
)

func randomImage(t *testing.T, architecture string) v1.Image {
	image, err := random.Image(100, 2)
	check.OK(t, err)
	config, err := image.ConfigFile()
	check.OK(t, err)
	config.OS, config.Architecture = "linux", architecture
	config.Config = v1.Config{
		Env: []string{"A=1"}, Entrypoint: []string{"run"}, Cmd: []string{"it"}, User: "web", WorkingDir: "/srv",
		Volumes: map[string]struct{}{"/data": {}}, ExposedPorts: map[string]struct{}{"80/tcp": {}, "53/udp": {}},
	}
	image, err = mutate.ConfigFile(image, config)
	check.OK(t, err)
	return image
}

func prepareImage(t *testing.T, dir, ref string) (*Template, error) {
	template, err := Prepare(t.Context(), Options{Path: files{"torpor.toml": fmt.Sprintf("image = %q", ref)}.write(t, dir)})
	if err == nil {
		t.Cleanup(template.Close)
	}
	return template, err
}

func TestImage_FromAPrivateRegistryFollowsItsTag(t *testing.T) {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ci" || password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	tag, err := name.NewTag(host + "/shop:latest")
	check.OK(t, err)

	config := files{"config.json": "{}"}.write(t, t.TempDir())
	t.Setenv("DOCKER_CONFIG", config)
	if _, err := prepareImage(t, t.TempDir(), tag.String()); !strings.Contains(fmt.Sprint(err), "docker login "+host) {
		t.Errorf("without credentials: %v", err)
	}
	files{"config.json": fmt.Sprintf(`{"auths": {%q: {"username": "ci", "password": "secret"}}}`, host)}.write(t, config)
	for range 2 {
		image := randomImage(t, "amd64")
		index := mutate.AppendManifests(empty.Index,
			mutate.IndexAddendum{Add: randomImage(t, "arm64"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "arm64"}}},
			mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &guestPlatform}})
		check.OK(t, remote.WriteIndex(tag, index, remote.WithAuth(&authn.Basic{Username: "ci", Password: "secret"})))
		template, err := prepareImage(t, t.TempDir(), tag.String())
		check.OK(t, err)
		manifest, err := image.Manifest()
		check.OK(t, err)
		want := Image{
			Layers: []string{manifest.Layers[0].Digest.Hex, manifest.Layers[1].Digest.Hex}, Env: []string{"A=1"},
			Entrypoint: []string{"run"}, Cmd: []string{"it"}, User: "web", Workdir: "/srv", Volumes: []string{"/data"}, Ports: []int{80},
		}
		if got := template.Plan().Images[app.RootFile]; !reflect.DeepEqual(got, want) || len(uploaded(t, template)) != 2 {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	}
}

func TestImage_FromALayoutOrArchiveIsNotAlsoUploadedAsFiles(t *testing.T) {
	for ref, save := range map[string]func(string, v1.Image) error{
		"oci:image": func(to string, image v1.Image) error {
			_, err := layout.Write(to, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image}))
			return err
		},
		"docker-archive:image": func(to string, image v1.Image) error {
			return tarball.WriteToFile(to, name.MustParseReference("shop"), image)
		},
	} {
		dir := files{"kept": ""}.write(t, t.TempDir())
		check.OK(t, save(filepath.Join(dir, "image"), randomImage(t, "amd64")))
		template, err := prepareImage(t, dir, ref)
		check.OK(t, err)
		if names(template.Plan()) != "kept" || len(uploaded(t, template)) != 3 {
			t.Errorf("%s gave %+v", ref, template.Plan())
		}
		check.OK(t, save(filepath.Join(dir, "image"), randomImage(t, "arm64")))
		if _, err := prepareImage(t, dir, ref); !strings.Contains(fmt.Sprint(err), "--platform linux/amd64") {
			t.Errorf("%s for another CPU gave %v", ref, err)
		}
	}
}

func TestDockerfile_IsBuiltWithoutWhatIsNeverUploaded(t *testing.T) {
	if _, err := exec.LookPath("buildah"); err != nil {
		t.Skip("needs buildah: apt-get install buildah")
	}
	storage := t.TempDir()
	files{"storage.conf": fmt.Sprintf("[storage]\ndriver = \"vfs\"\ngraphroot = \"%s/graph\"\nrunroot = \"%[1]s/run\"\n", storage)}.write(t, storage)
	t.Setenv("CONTAINERS_STORAGE_CONF", storage+"/storage.conf")
	t.Setenv("TORPOR_BUILDER", "buildah")
	dir := files{
		"Dockerfile":    "FROM scratch\nARG COLOUR\nENV COLOUR=$COLOUR\nCOPY . /srv\nCMD [\"/srv/run\"]\n",
		".dockerignore": "Dockerfile\r\n.dockerignore", "run": "#!", ".env": "A=1", "sub/.env.local": "", ".git/HEAD": "",
	}.write(t, t.TempDir())
	template := prepare(t, Options{Path: dir, BuildArgs: map[string]string{"COLOUR": "dark red"}, BuildSecrets: map[string]string{"TOKEN": "x"}})
	image := template.Plan().Images[app.RootFile]
	var inside []string
	for _, layer := range uploaded(t, template) {
		for archive := tar.NewReader(bytes.NewReader(layer)); ; {
			header, err := archive.Next()
			if err != nil {
				break
			} else if header.Typeflag == tar.TypeReg {
				inside = append(inside, header.Name)
			}
		}
	}
	if !slices.Equal(inside, []string{"srv/run"}) || !slices.Contains(image.Env, "COLOUR=dark red") || len(template.Plan().Files) > 0 {
		t.Errorf("the image has %q and is %+v", inside, image)
	}
}
