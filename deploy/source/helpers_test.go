package source

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/check"
	"torpor/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type files map[string]string

// write makes the files in dir. Content that starts with "-> " is a link, and with "#!" a program.
func (fs files) write(t testing.TB, dir string) string {
	for name, content := range fs {
		name = filepath.Join(dir, name)
		check.OK(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			check.OK(t, os.Symlink(target, name))
		} else if strings.HasPrefix(content, "#!") {
			check.OK(t, os.WriteFile(name, []byte(content), 0o700))
		} else {
			check.OK(t, os.WriteFile(name, []byte(content), 0o600))
		}
	}
	return dir
}

const busybox = "packages = []\ncommand = [\"true\"]\n"

func prepare(t testing.TB, options Options) *Template {
	t.Helper()
	var said bytes.Buffer
	if options.Progress == nil {
		options.Progress = &said
	}
	template, err := Prepare(t.Context(), options)
	if err != nil {
		t.Fatalf("%v\n%s", err, &said)
	}
	t.Cleanup(template.Close)
	return template
}

// names lists the plan's files, without directories.
func names(plan Plan) string {
	var list []string
	for _, f := range plan.Files {
		if !f.IsDir() {
			list = append(list, f.Path)
		}
	}
	return strings.Join(list, " ")
}

// uploaded returns the blobs as a server gets them.
func uploaded(t testing.TB, template *Template) map[string][]byte {
	t.Helper()
	var upload bytes.Buffer
	check.OK(t, template.WriteBlobs(&upload, template.Plan().Blobs()))
	blobs := map[string][]byte{}
	check.OK(t, ReadBlobs(&upload, func(digest string, content io.Reader) (err error) {
		if blobs[digest], err = io.ReadAll(content); fmt.Sprintf("%x", sha256.Sum256(blobs[digest])) != digest {
			t.Errorf("blob %s has other content", digest)
		}
		return err
	}))
	return blobs
}

func runGit(t testing.TB, dir string, args ...string) string {
	t.Helper()
	out, err := git(t.Context(), dir, append([]string{"-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "core.excludesFile="}, args...)...)
	check.OK(t, err)
	return out
}
