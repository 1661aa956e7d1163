package deploy

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"torpor/deploy/source"
	"torpor/internal/check"
)

// BenchmarkRedeploy changes one line of an app with 300 MB of dependencies in 15,000 files.
func BenchmarkRedeploy(b *testing.B) {
	r := newRig(b)
	random, content := rand.NewChaCha8([32]byte{}), make([]byte, 20_000)
	for i := range 15_000 {
		_, _ = random.Read(content)
		r.write(fmt.Sprintf("node_modules/%d/%d.js", i/50, i), string(content))
	}
	r.write("torpor.toml", httpd)
	start := time.Now()
	rec, _ := r.deploy(source.Request{})
	first := time.Since(start)
	start = time.Now()
	check.OK(b, r.Manager.Restart(b.Context(), rec.ID))
	boot := time.Since(start)

	before := r.storedBytes()
	for b.Loop() {
		r.write("index.html", time.Now().String())
		r.deploy(source.Request{})
	}
	withMemory := r.storedBytes()
	r.write("index.html", "once more")
	r.deploy(source.Request{KeepData: true}) // bakes no memory
	b.ReportMetric(float64(r.storedBytes()-withMemory)/1e6, "MB-of-disk/op")
	b.ReportMetric(first.Seconds(), "s/first-deploy")
	b.ReportMetric(boot.Seconds(), "s/cold-start")
	b.ReportMetric(float64(withMemory-before)/1e6/float64(b.N), "MB-with-memory/op")
}

func (r *rig) storedBytes() (total int64) {
	check.OK(r.t, filepath.Walk(filepath.Join(r.Dir, "..", "store"), func(_ string, info fs.FileInfo, _ error) error {
		if info != nil {
			total += info.Size()
		}
		return nil
	}))
	return total
}
