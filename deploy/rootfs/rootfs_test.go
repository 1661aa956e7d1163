package rootfs

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/internal/check"
)

// member is an entry of a layer; a regular file's content is in Linkname.
type member = tar.Header

func file(name, content string) member {
	return member{Name: name, Typeflag: tar.TypeReg, Linkname: content, Mode: 0o644}
}
func dir(name string) member { return member{Name: name, Typeflag: tar.TypeDir, Mode: 0o755} }
func symlink(name, to string) member {
	return member{Name: name, Typeflag: tar.TypeSymlink, Linkname: to}
}
func hardlink(name, to string) member {
	return member{Name: name, Typeflag: tar.TypeLink, Linkname: to}
}

func archive(t testing.TB, members ...member) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, m := range members {
		content := ""
		if m.Typeflag == tar.TypeReg {
			content, m.Linkname, m.Size = m.Linkname, "", int64(len(m.Linkname))
		}
		check.OK(t, w.WriteHeader(&m))
		_, err := w.Write([]byte(content))
		check.OK(t, err)
	}
	check.OK(t, w.Close())
	return data.Bytes()
}

func stack(t testing.TB, layers ...[]byte) (*Tree, error) {
	tree, blobs := New(app.MiB), t.TempDir()
	for i, layer := range layers {
		name := filepath.Join(blobs, fmt.Sprint(i))
		check.OK(t, os.WriteFile(name, layer, 0o600))
		if err := tree.AddLayer(t.Context(), name); err != nil {
			return nil, err
		}
	}
	return tree, nil
}

func list(t testing.TB, layers ...[]byte) Listing {
	t.Helper()
	tree, err := stack(t, layers...)
	check.OK(t, err)
	listing, err := tree.List()
	check.OK(t, err)
	return listing
}

func unpack(t testing.TB, listing Listing) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "root")
	check.OK(t, listing.Unpack(t.Context(), root))
	return root
}

// describe gives a line for each path under root.
func describe(t testing.TB, root string) string {
	var lines strings.Builder
	check.OK(t, filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == root {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		line := fmt.Sprintf("%s %v %d:%d", name[len(root):], info.Mode(), stat.Uid, stat.Gid)
		if target, err := os.Readlink(name); err == nil {
			line += " -> " + target
		} else if info.Mode().IsRegular() {
			content, _ := os.ReadFile(name)
			line += fmt.Sprintf(" x%d %q", stat.Nlink, content)
		}
		lines.WriteString(line + "\n")
		return nil
	}))
	return lines.String()
}

func TestLayers_ApplyAsUnderDocker(t *testing.T) {
	const bindService = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	ping := file("usr/bin/ping", "ping")
	ping.Mode, ping.Uid, ping.Gid = 0o4755, 7, 8
	ping.PAXRecords = map[string]string{xattrPrefix + "security.capability": bindService}
	var lower bytes.Buffer
	zipped := gzip.NewWriter(&lower)
	_, err := zipped.Write(archive(t,
		ping, symlink("bin", "usr/bin"), file("gone/deep/x", ""), file("opaque/old", ""), file("a", "shared"), hardlink("b", "a"), hardlink("c", "./a"),
		file("becomes-dir", ""), file("becomes-file/x", ""), symlink("was-link", "usr"), member{Name: "null", Typeflag: tar.TypeChar}))
	check.OK(t, cmp.Or(err, zipped.Close()))
	encoder, err := zstd.NewWriter(nil)
	check.OK(t, err)
	upper := encoder.EncodeAll(archive(t,
		file(".wh.gone", ""), file("opaque/-new", "new"), file("opaque/"+opaqueMarker, ""), file("a", "replaced"), file("bin/tool", "tool"),
		dir("becomes-dir/"), file("becomes-file", "file"), dir("was-link"), file("was-link/"+opaqueMarker, "")), nil)

	root := unpack(t, list(t, lower.Bytes(), upper))
	want := `/a -rw-r--r-- 0:0 x1 "replaced"
/b -rw-r--r-- 0:0 x2 "shared"
/becomes-dir drwxr-xr-x 0:0
/becomes-file -rw-r--r-- 0:0 x1 "file"
/bin Lrwxrwxrwx 0:0 -> usr/bin
/c -rw-r--r-- 0:0 x2 "shared"
/opaque drwxr-xr-x 0:0
/opaque/-new -rw-r--r-- 0:0 x1 "new"
/usr drwxr-xr-x 0:0
/usr/bin drwxr-xr-x 0:0
/usr/bin/ping urwxr-xr-x 7:8 x1 "ping"
/usr/bin/tool -rw-r--r-- 0:0 x1 "tool"
/was-link drwxr-xr-x 0:0
`
	if got := describe(t, root); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	value := make([]byte, 64)
	if n, err := unix.Getxattr(root+"/usr/bin/ping", "security.capability", value); err != nil || string(value[:n]) != bindService {
		t.Errorf("the capability is %q, %v", value, err)
	}
}

func TestLayers_WriteNothingOutsideTheImage(t *testing.T) {
	outside := t.TempDir()
	check.OK(t, os.WriteFile(outside+"/victim", []byte("mine"), 0o600))
	before := describe(t, outside)
	up := strings.Repeat("../", 20)
	root := unpack(t, list(t,
		archive(t, symlink("abs", outside), symlink("rel", up+outside), symlink("final", outside+"/victim")),
		archive(t, file("abs/one", ""), file("rel/two", ""), file(up+outside+"/three", ""), file("final", "x"), file("abs/.wh.victim", ""))))
	if got := describe(t, root+outside); describe(t, outside) != before || strings.Count(got, "\n") != 3 {
		t.Errorf("inside:\n%soutside:\n%s", got, describe(t, outside))
	}
	if _, err := stack(t, archive(t, hardlink("stolen", up+outside+"/victim"))); err == nil {
		t.Error("a hard link to the host was accepted")
	}
}

func TestLayers_PastALimitAreRefusedByTheirHeaders(t *testing.T) {
	claims := func(size app.Size) []byte {
		var data bytes.Buffer
		check.OK(t, tar.NewWriter(&data).WriteHeader(&member{Name: "big", Size: int64(size)}))
		return data.Bytes()
	}
	for want, layer := range map[string][]byte{
		"raise `disk`":    claims(2 * app.MiB),
		"limit of 32 GiB": claims(MaxUnpacked + 1),
		"unexpected EOF":  claims(100),
		"loop of links":   archive(t, symlink("a", "a"), file("a/b", "")),
		"too long":        archive(t, file(strings.Repeat("a/", 5000)+"b", "")),
	} {
		if _, err := stack(t, layer); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFiles_BelongToTheImagesUser(t *testing.T) {
	tree, err := stack(t, archive(t, file("etc/passwd", "web:x:1000:1001::/:/bin/sh\n"), file("etc/group", "staff:x:50:\n")))
	check.OK(t, err)
	for spec, want := range map[string]Owner{"": {}, "web": {1000, 1001}, "1000": {1000, 1001}, "web:staff": {1000, 50}, "5:6": {5, 6}, "5": {5, 0}} {
		if got, err := tree.Owner(spec); err != nil || got != want {
			t.Errorf("%q is %v, %v", spec, got, err)
		}
	}
	if _, err := tree.Owner("stranger"); err == nil {
		t.Error("an unknown user was accepted")
	}
	blob := filepath.Join(t.TempDir(), "blob")
	check.OK(t, os.WriteFile(blob, []byte("#!"), 0o600))
	check.OK(t, tree.AddFiles([]source.File{{Path: "run", SHA256: "00", Size: 2, Executable: true}}, Owner{1000, 50}, func(string) string { return blob }))
	listing, err := tree.List()
	check.OK(t, err)
	if got := describe(t, unpack(t, listing)); !strings.HasPrefix(got, "/app drwxr-xr-x 1000:50\n/app/run -rwxr-xr-x 1000:50 x1 \"#!\"\n") {
		t.Error(got)
	}
}

func TestDelta_GivesWhatAFreshUnpackWould(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	name := func() string {
		return strings.Join([]string{"a", "b", "a", "c", "b"}[random.IntN(3):][:1+random.IntN(3)], "/")
	}
	// grow adds a layer of one entry; those that make no sense where they land are left out.
	grow := func(layers [][]byte) [][]byte {
		m := []member{file(name(), name()), file(name(), ""), dir(name()), symlink(name(), name()), hardlink(name(), name()), file(".wh."+name()[:1], "")}[random.IntN(6)]
		m.Mode, m.Uid = []int64{0o755, 0o700, 0o4755}[random.IntN(3)], random.IntN(2)
		grown := append(layers[:len(layers):len(layers)], archive(t, m))
		if _, err := stack(t, grown...); err != nil {
			return layers
		}
		return grown
	}
	for range 40 {
		var shared [][]byte
		for range 6 {
			shared = grow(shared)
		}
		before, after := list(t, grow(shared)...), list(t, grow(grow(shared))...)
		delta, root := after.Since(before), unpack(t, before)
		for _, gone := range delta.Remove {
			check.OK(t, os.RemoveAll(root+gone))
		}
		var changes bytes.Buffer
		check.OK(t, delta.Write.WriteTar(t.Context(), &changes))
		extract := exec.Command("tar", "-xp", "--numeric-owner", "-C", root)
		extract.Stdin = &changes
		if out, err := extract.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		if got, want := describe(t, root), describe(t, unpack(t, after)); got != want {
			t.Fatalf("got\n%swant\n%s", got, want)
		}
		if delta.Empty() != (before.Digest() == after.Digest()) || !after.Since(after).Empty() {
			t.Fatalf("the digests and the delta %+v disagree", delta)
		}
	}
}

// In the model of any layer, each path is made once and in a directory, which is what keeps
// Unpack inside its own.
func FuzzAddLayer(f *testing.F) {
	f.Add(archive(f, symlink("a", "/.."), file("a/../b", "x"), hardlink("c", "a/b"), dir("a"), file("a/.wh.b", "")))
	f.Fuzz(func(t *testing.T, layer []byte) {
		tree, err := stack(t, layer)
		if err != nil {
			return
		}
		listing, _ := tree.List()
		isDir := map[string]bool{"/": true}
		for _, item := range listing {
			if _, made := isDir[item.Path]; made || clean(item.Path) != item.Path || !isDir[filepath.Dir(item.Path)] {
				t.Fatalf("%q is out of place", item.Path)
			}
			isDir[item.Path] = item.node.Type == tar.TypeDir
		}
	})
}
