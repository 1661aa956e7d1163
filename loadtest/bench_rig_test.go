//go:build bench

package loadtest

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/testbin"
	"torpor/internal/torportest"
	"torpor/runtime"
)

// scaled multiplies a count by BENCH_N.
func scaled(t *testing.T, n int) int {
	t.Helper()
	factor, err := strconv.ParseFloat(cmp.Or(os.Getenv("BENCH_N"), "1"), 64)
	if err != nil || !(factor > 0 && factor <= 1000) {
		t.Fatal("BENCH_N multiplies every count: make it a number such as 0.1 or 5")
	}
	return int(math.Ceil(float64(n) * factor))
}

const smallExamples = "go python node"

// templates lists these examples, or those in BENCH_EXAMPLES, and the directories in BENCH_APPS.
func templates(examples string) (dirs []string) {
	if chosen, set := os.LookupEnv("BENCH_EXAMPLES"); set {
		examples = chosen
	}
	for name := range strings.FieldsSeq(examples) {
		dirs = append(dirs, filepath.Join("../examples", name))
	}
	return append(dirs, strings.Fields(os.Getenv("BENCH_APPS"))...)
}

// rig is a server, and what has been measured on it.
type rig struct {
	*torportest.Server
	recorder
	t    *testing.T
	api  *client.Client
	info client.Info
	// counts holds the last number that each counter gave.
	counts map[string]int
}

// eachVMM runs a benchmark on every VMM that works on KVM, or else on emulated QEMU.
func eachVMM(t *testing.T, bench func(*testing.T, *rig)) {
	t.Setenv("TORPOR_INIT", testbin.Init(t))
	vmms := strings.Fields(os.Getenv("TORPOR_VMM"))
	if len(vmms) == 0 {
		for _, option := range runtime.Probe(t.Context()) {
			if option.Err == nil && option.Accel == "kvm" {
				vmms = append(vmms, option.VMM)
			}
		}
	}
	if len(vmms) == 0 {
		vmms = []string{"qemu"}
	}
	for _, vmm := range vmms {
		t.Run(vmm, func(t *testing.T) {
			r := &rig{Server: torportest.Start(t, "--vmm", vmm), t: t, counts: map[string]int{}}
			r.api = r.Client()
			r.info = check.Get(r.api.Info(t.Context()))(t)
			bench(t, r)
		})
	}
}

func (r *rig) onKVM() bool { return r.info.Accel == "kvm" }

// where goes beside every figure.
func (r *rig) where() string {
	return fmt.Sprintf("%s, %s, %d cores", r.info.VMM, r.info.Accel, goruntime.NumCPU())
}

func (r *rig) subject(name string) subject {
	return subject{client: r.api, transport: wakeTransport(), name: name, url: r.URL(name, "/")}
}

// deploy returns an app that is running, and has been through a sleep.
func (r *rig) deploy(name, dir string) subject {
	r.t.Helper()
	r.Deploy(name, dir)
	return r.warm(name)
}

// create is deploy for a template that the server has.
func (r *rig) create(name, template string) subject {
	r.t.Helper()
	check.Get(r.api.Create(r.t.Context(), name, template))(r.t)
	return r.warm(name)
}

func (r *rig) warm(name string) subject {
	r.t.Helper()
	s := r.subject(name)
	r.counted(name, check.Get(s.get(r.t.Context()))(r.t))
	r.cycle(s, app.Hibernated)
	return s
}

// cycle puts a running app to sleep, and wakes it.
func (r *rig) cycle(s subject, to app.State) (sleep, wake sample) {
	r.t.Helper()
	time.Sleep(settling)
	sleep = timed(func() { check.OK(r.t, s.sleep(r.t.Context(), to)) })
	time.Sleep(settling)
	return sleep, r.counted(s.name, check.Get(s.wakeAsleep(r.t.Context(), string(to)))(r.t))
}

// counted fails the test if an app that counts its requests has lost its memory, or got one twice.
func (r *rig) counted(name string, s sample) sample {
	r.t.Helper()
	if n, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(s.body, "count:"))); err == nil {
		if last, known := r.counts[name]; known && n != last+1 {
			r.t.Fatalf("%s counted %d after %d", name, n, last)
		}
		r.counts[name] = n
	}
	return s
}

func (r *rig) keep(group, name string, s sample) { r.add(group, name, s, nil) }

func (r *rig) result(group, name string) Series {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bucket(group, name).summary()
}

func (r *rig) p50(group, name string) float64 { return r.result(group, name).P50 }

func timed(f func()) sample {
	start := time.Now()
	f()
	return sample{took: time.Since(start)}
}

func (s sample) ms() float64 { return app.Milliseconds(s.took) }

// command runs a program that must succeed.
func command(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
	}
	return string(out)
}
