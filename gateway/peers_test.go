//go:build bench

package gateway

import (
	"bufio"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"torpor/gateway/telemetry"
	"torpor/internal/check"
	"torpor/internal/testenv"
)

var (
	benchTime   = flag.Duration("peers.time", 3*time.Second, "length of one wrk run")
	benchRounds = flag.Int("peers.rounds", 3, "runs of each proxy in each case; the median is printed")
	benchRoutes = flag.String("peers.routes", "1,10000", "numbers of routes")
	benchOnly   = flag.String("peers.only", "", "a regular expression that picks the proxies")
)

// benchHost is the last of n routes.
func benchHost(n int) string { return fmt.Sprintf("app%d.test", n-1) }

type proxy struct {
	addr string
	pid  int
}

// cpu is the processor time that the proxy has used, which other work on the machine hardly changes.
func (p proxy) cpu(t *testing.T) time.Duration {
	var used unix.Timespec
	check.OK(t, unix.ClockGettime(int32(^p.pid<<3|2), &used)) // as clock_getcpuclockid(3) names it
	return time.Duration(used.Nano())
}

// peers start a proxy with so many routes to upstream. All keep enough idle
// connections for wrk's, write no access log, and call nothing but the upstream.
var peers = []struct {
	name  string
	start func(t *testing.T, upstream string, routes int) proxy
}{
	{"torpor", startTorpor},
	{"caddy", startCaddy},
	{"traefik", startTraefik},
}

// startTorpor runs the whole gateway, metrics included, with a pool of loopback connections for a Waker.
func startTorpor(t *testing.T, upstream string, routes int) proxy {
	metrics, err := telemetry.Setup(t.Context(), telemetry.Config{})
	check.OK(t, err)
	r := newRig(t, Config{Telemetry: metrics})
	var adding sync.WaitGroup
	for worker := range 16 {
		adding.Go(func() {
			for i := worker; i < routes; i += 16 {
				r.addAt(fmt.Sprint("app", i), upstream)
			}
		})
	}
	adding.Wait()
	return proxy{r.plain, os.Getpid()}
}

func writeConfig(t *testing.T, name, text string) string {
	file := filepath.Join(t.TempDir(), name)
	check.OK(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// startCaddy puts all the hosts in one matcher, which is Caddy's fastest way to hold many.
func startCaddy(t *testing.T, upstream string, routes int) proxy {
	addr, home := freeAddr(t), t.TempDir()
	var hosts []string
	for i := range routes {
		hosts = append(hosts, benchHost(i+1))
	}
	list, err := json.Marshal(hosts)
	check.OK(t, err)
	file := writeConfig(t, "caddy.json", fmt.Sprintf(`{
		"admin": {"disabled": true, "config": {"persist": false}},
		"apps": {"http": {"servers": {"bench": {"listen": [%q], "automatic_https": {"disable": true}, "routes": [{
			"match": [{"host": %s}],
			"handle": [{"handler": "reverse_proxy", "upstreams": [{"dial": %q}],
				"transport": {"protocol": "http", "compression": false, "keep_alive": {"max_idle_conns_per_host": 200}}}]}]}}}}}`,
		addr, list, upstream))
	pid, _ := run(t, []string{"XDG_DATA_HOME=" + home, "XDG_CONFIG_HOME=" + home}, "caddy", "run", "--config", file)
	return proxy{addr, pid}
}

func startTraefik(t *testing.T, upstream string, routes int) proxy {
	addr := freeAddr(t)
	var config strings.Builder
	fmt.Fprintf(&config, "http:\n  services:\n    up: {loadBalancer: {servers: [{url: 'http://%s'}]}}\n  routers:\n", upstream)
	for i := range routes {
		fmt.Fprintf(&config, "    r%d: {rule: 'Host(`%s`)', service: up}\n", i, benchHost(i+1))
	}
	pid, _ := run(t, nil, "traefik", "--global.checknewversion=false", "--global.sendanonymoususage=false",
		"--entrypoints.web.address="+addr, "--providers.file.filename="+writeConfig(t, "routes.yaml", config.String()))
	return proxy{addr, pid}
}

// TestPeersUpstream is the upstream, in a process of its own. It does as little as it can, so
// that the proxies are what is measured.
func TestPeersUpstream(t *testing.T) {
	addr := os.Getenv("TORPOR_BENCH_UPSTREAM")
	if addr == "" {
		t.Skip("TestPeers runs this")
	}
	response := func(size int) []byte {
		head := "HTTP/1.1 200 OK\r\nDate: %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s"
		return fmt.Appendf(nil, head, time.Now().UTC().Format(http.TimeFormat), size, noise(0, size))
	}
	small, large := response(100), response(1_000_000)
	l, err := net.Listen("tcp", addr)
	check.OK(t, err)
	for {
		conn, err := l.Accept()
		check.OK(t, err)
		go func() {
			defer conn.Close()
			reply := small
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				if line := lines.Bytes(); string(line) == "GET /1MB HTTP/1.1" {
					reply = large
				} else if len(line) == 0 {
					_, _ = conn.Write(reply)
					reply = small
				}
			}
		}()
	}
}

type sample struct {
	rate float64
	p99  time.Duration
	cpu  float64 // microseconds for each request
}

var wrkReport = regexp.MustCompile(`(?s) 99%\s+(\S+)\s+(\d+) requests in.*Requests/sec:\s+(\S+)`)

func wrk(t *testing.T, p proxy, size, host string, length time.Duration) sample {
	url, before := "http://"+p.addr+"/"+size, p.cpu(t)
	out, err := exec.Command("wrk", "-t1", "-c32", "--latency", "--timeout", "30s",
		fmt.Sprintf("-d%.0fs", length.Seconds()), "-H", "Host: "+host, url).CombinedOutput()
	fields := wrkReport.FindStringSubmatch(string(out))
	if err != nil || fields == nil || strings.Contains(string(out), "Non-2xx") || strings.Contains(string(out), "Socket errors") {
		t.Fatalf("wrk %s: %v\n%s", url, err, out)
	}
	var s sample
	s.p99, err = time.ParseDuration(fields[1])
	check.OK(t, err)
	s.rate, err = strconv.ParseFloat(fields[3], 64)
	check.OK(t, err)
	requests, err := strconv.ParseFloat(fields[2], 64)
	check.OK(t, err)
	s.cpu = float64((p.cpu(t) - before).Microseconds()) / requests
	return s
}

func median[T cmp.Ordered](samples []sample, of func(sample) T) T {
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(of(a), of(b)) })
	return of(samples[len(samples)/2])
}

// TestPeers prints the warm path beside Caddy and Traefik. The proxies take turns within each round.
func TestPeers(t *testing.T) {
	upstream := freeAddr(t)
	run(t, []string{"TORPOR_BENCH_UPSTREAM=" + upstream}, "/proc/self/exe", "-test.run=^TestPeersUpstream$")
	testenv.Eventually(t, "the upstream listens", func() bool { return accepts(upstream) })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer table.Flush()
	fmt.Fprintln(table, "routes\tresponse\tproxy\trequests/s\tp99 ms\tCPU µs/request\t")
	for count := range strings.SplitSeq(*benchRoutes, ",") {
		routes, err := strconv.Atoi(count)
		check.OK(t, err)
		t.Run(count, func(t *testing.T) { comparePeers(t, table, upstream, routes) })
	}
}

func comparePeers(t *testing.T, table *tabwriter.Writer, upstream string, routes int) {
	var names []string
	var proxies []proxy
	host := benchHost(routes)
	for _, peer := range peers {
		if !regexp.MustCompile(*benchOnly).MatchString(peer.name) {
			continue
		}
		p := peer.start(t, upstream, routes)
		testenv.Eventually(t, peer.name+" routes", func() bool {
			return accepts(p.addr) && len(call(t, p.addr, "GET /1MB HTTP/1.1\r\nHost: "+host+"\r\n\r\n").reply().body) == 1_000_000
		})
		wrk(t, p, "small", host, time.Second)
		names, proxies = append(names, peer.name), append(proxies, p)
	}
	for _, size := range []string{"small", "1MB"} {
		samples := make([][]sample, len(proxies))
		for range *benchRounds {
			for i, p := range proxies {
				samples[i] = append(samples[i], wrk(t, p, size, host, *benchTime))
			}
		}
		for i, name := range names {
			fmt.Fprintf(table, "%d\t%s\t%s\t%.0f\t%.2f\t%.0f\t\n", routes, size, name,
				median(samples[i], func(s sample) float64 { return s.rate }),
				median(samples[i], func(s sample) float64 { return s.p99.Seconds() * 1000 }),
				median(samples[i], func(s sample) float64 { return s.cpu }))
		}
	}
}
