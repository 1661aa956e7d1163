package source

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"torpor/app"
	"torpor/internal/check"
)

func TestPlan_IsNotTrusted(t *testing.T) {
	digest := strings.Repeat("a", 64)
	for what, plan := range map[string]Plan{
		"a path that leaves":     {Files: []File{{Path: "../x", SHA256: digest}}},
		"an absolute path":       {Files: []File{{Path: "/x", SHA256: digest}}},
		"a file under a link":    {Files: []File{{Path: "a", Link: "/etc"}, {Path: "a/x", SHA256: digest}}},
		"a path twice":           {Files: []File{{Path: "a"}, {Path: "a", Link: "/etc"}}},
		"a path as digest":       {Files: []File{{Path: "x", SHA256: "../" + digest[3:]}}},
		"sizes that overflow":    {Files: []File{{Path: "x", SHA256: digest, Size: 1}, {Path: "y", SHA256: digest, Size: 1<<63 - 1}}},
		"too many files":         {Files: make([]File, MaxFiles+1)},
		"a missing image":        {Config: app.Config{Image: "x"}},
		"a path as layer":        {Config: app.Config{Image: "x"}, Images: map[string]Image{app.RootFile: {Layers: []string{"../x"}}}},
		"an option as a package": {Config: app.Config{Packages: []string{"-o"}}},
		"a newer format":         {Version: 1},
	} {
		plan.Version += PlanVersion
		if err := plan.Validate(); !errors.Is(err, app.ErrInvalid) {
			t.Errorf("%s gave %v", what, err)
		}
	}
}

func TestPreviewName_IsValidStableAndDistinct(t *testing.T) {
	for ref, want := range map[string]string{"pr-12": "shop-pr-12", "feat/Login_Page": "shop-feat-login-page-a85fe306"} {
		if got := PreviewName("shop", ref); got != want {
			t.Errorf("%s gave %s", ref, got)
		}
	}
	refs := []string{"feat/Login_Page", "feat/login-page", "feat-login-page", strings.Repeat("a", 200), strings.Repeat("a", 201), "機能/ログイン", "機能/検索", "-"}
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		ref := make([]rune, 1+random.IntN(80))
		for i := range ref {
			ref[i] = []rune("aaaaaaaaaB1--/_é")[random.IntN(16)]
		}
		refs = append(refs, string(ref))
	}
	for _, main := range []string{"shop", strings.Repeat("s", app.MaxName)} {
		seen := map[string]string{}
		for _, ref := range refs {
			name := PreviewName(main, ref)
			if other, taken := seen[name]; app.CheckName(name) != nil || taken && other != ref {
				t.Fatalf("%q gave %q, as did %q", ref, name, other)
			}
			seen[name] = ref
		}
	}
}

func discard(_ string, content io.Reader) error {
	_, err := io.Copy(io.Discard, content)
	return err
}

func TestUpload_CutAnywhereIsAnError(t *testing.T) {
	template := prepare(t, Options{Path: files{"torpor.toml": busybox, "a": "one", "b": "", "c": "one"}.write(t, t.TempDir())})
	if blobs := uploaded(t, template); len(blobs) != 2 {
		t.Errorf("got %q", blobs)
	}
	var upload bytes.Buffer
	check.OK(t, template.WriteBlobs(&upload, template.Plan().Blobs()))
	const checksum = 4
	for size := range upload.Len() - checksum {
		if ReadBlobs(bytes.NewReader(upload.Bytes()[:size]), discard) == nil {
			t.Fatalf("%d of %d bytes were accepted", size, upload.Len())
		}
	}
}

func FuzzReadBlobs(f *testing.F) {
	f.Add([]byte(uploadHeader + "\n" + strings.Repeat("a", 64) + "\n3\r\nabc\r\n0\r\n\n"))
	f.Add([]byte(uploadHeader + "\n../../etc/passwd\n0\r\n\n"))
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	check.OK(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, upload := range [][]byte{data, encoder.EncodeAll(data, nil)} {
			_ = ReadBlobs(bytes.NewReader(upload), func(digest string, content io.Reader) error {
				if !IsDigest(digest) {
					t.Fatalf("%q was taken for a digest", digest)
				}
				return discard(digest, content)
			})
		}
	})
}
