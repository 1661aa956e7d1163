//go:build bench

package overlay

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/check"
)

const fioBytes = 256 * mib

// fio runs one job for two seconds, and returns its operations per second.
func fio(t *testing.T, path, job string) float64 {
	args := append(strings.Fields("--name=job --time_based --runtime=2 --end_fsync=1 --invalidate=0 --output-format=json "+job),
		"--filename="+path, fmt.Sprint("--size=", fioBytes))
	cmd := exec.Command("fio", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	check.OK(t, err)
	var report struct {
		Jobs []struct{ Read, Write struct{ IOPS float64 } }
	}
	check.OK(t, json.Unmarshal(out, &report))
	iops := report.Jobs[0].Read.IOPS + report.Jobs[0].Write.IOPS
	if iops == 0 {
		t.Fatalf("fio did nothing: %s", out)
	}
	return iops
}

// TestFio compares the front end with a raw file on the same filesystem. Each job gets a new
// file, full of data: the overlay's is in a frozen layer, and reads find it cached. Direct I/O skips
// only the front end's cache, so those rows compare the layers' cache with the raw disk.
func TestFio(t *testing.T) {
	fe, data := mount(t), noise(1, fioBytes)
	fmt.Println("| job | mode | raw file, IOPS | overlay, IOPS | ratio |\n|---|---|---|---|---|")
	for _, job := range [][2]string{
		{"4 KiB random read", "--rw=randread --bs=4k"},
		{"4 KiB random write", "--rw=randwrite --bs=4k"},
		{"4 KiB random write, each flushed", "--rw=randwrite --bs=4k --fdatasync=1"},
		{"1 MiB sequential write", "--rw=write --bs=1m"},
	} {
		for _, mode := range [][2]string{{"buffered", " --direct=0"}, {"direct", " --direct=1"}} {
			t.Run(job[0]+", "+mode[0], func(t *testing.T) {
				dir := t.TempDir()
				raw, err := os.Create(filepath.Join(dir, "raw"))
				check.OK(t, err)
				defer raw.Close()
				_, err = raw.Write(data)
				check.OK(t, err)
				check.OK(t, raw.Sync())
				f := mustCreate(t, filepath.Join(dir, "overlay"), nil, fioBytes)
				put(t, f, data, 0)
				seal(t, f)
				check.OK(t, f.Flush())
				path := filepath.Join(attach(t, fe, f).Path(), fileName)
				args := job[1] + mode[1]
				if strings.Contains(args, "read") && mode[0] == "buffered" {
					args += " --pre_read=1"
				}
				plain, layered := fio(t, raw.Name(), args), fio(t, path, args)
				fmt.Printf("| %s | %s | %.0f | %.0f | %.2f |\n", job[0], mode[0], plain, layered, layered/plain)
			})
		}
	}
}
