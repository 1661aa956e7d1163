package kernel

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestPruneKeepsTheNewestKernelAndWhatIsInUse(t *testing.T) {
	t.Setenv("TORPOR_CACHE", t.TempDir())
	archive := func(kernel, name string, age time.Duration) string {
		path, made := filepath.Join(CacheDir(), layoutName+kernel, initrdPrefix+name), time.Now().Add(-age)
		for _, err := range []error{os.MkdirAll(filepath.Dir(path), 0o755), publish(path, nil), os.Chtimes(path, made, made)} {
			if err != nil {
				t.Fatal(err)
			}
		}
		return path
	}
	const old = 2 * pruneAfter
	archive("", "unused", old)
	archive("@20260101T000000", "unused", old)
	inUse := archive("@20260101T000000", "held", old)
	young := archive("@20260201T000000", "young", 0)
	newest := filepath.Dir(archive("@20260301T000000", "unused", old))
	if err := hold(inUse); err != nil {
		t.Fatal(err)
	}
	prune()
	left, _ := filepath.Glob(filepath.Join(CacheDir(), "*", "*"))
	if !slices.Equal(left, []string{inUse, young}) || len(kernelDirs()) != 3 || kernelDir() != newest {
		t.Errorf("left are %v, in %v", left, kernelDirs())
	}
}
