package e2e

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
	"torpor/runtime/guest"
)

// sleepTo puts an app to sleep through the API, which is quicker than the command.
func sleepTo(t *testing.T, s *torportest.Server, name string, to app.State) {
	t.Helper()
	c := s.Client()
	defer c.Close()
	if _, err := c.Sleep(t.Context(), name, to); err != nil {
		t.Fatal(err)
	}
}

func eventsOf(s *torportest.Server, name, kind string) []app.Event {
	return slices.DeleteFunc(torportest.JSON[[]app.Event](s, "events", name), func(e app.Event) bool { return e.Kind != kind })
}

// vmmsOf counts the VMMs that have an app's memory, as opposed to those waiting in the pool.
func vmmsOf(s *torportest.Server) (n int) {
	for _, p := range s.Processes() {
		fds, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID))
		if slices.ContainsFunc(fds, func(fd os.DirEntry) bool {
			target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", p.PID, fd.Name()))
			return strings.HasSuffix(target, "/disk0") && (strings.HasPrefix(p.Name, "qemu") || p.Name == "firecracker")
		}) {
			n++
		}
	}
	return n
}

// allowHost lets an app reach a listener of the test, and returns the address that the guest dials.
func allowHost(t *testing.T, s *torportest.Server, name string) (net.Listener, string) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	s.Run("allow", name, l.Addr().String())
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return l, net.JoinHostPort(guest.Gateway, port)
}

func TestWaking(t *testing.T) {
	t.Parallel()
	server := torportest.Start(t)
	server.Deploy("seed", torportest.Template(t, "[idle]\npause = \"never\"\nhibernate = \"never\"\n"))
	server.Run("rm", "seed")
	// Each case has an app of its own, made from the seed with no boot.
	run := func(name string, test func(t *testing.T, s *torportest.Server)) {
		t.Run(name, func(t *testing.T) {
			s := server.In(t)
			s.Run("create", "a", "--from", "seed")
			defer s.Run("rm", "a")
			s.Expect("a", "/", "1")
			test(t, s)
		})
	}

	run("each tier keeps the count, and says where it woke from", func(t *testing.T, s *torportest.Server) {
		for i, state := range []app.State{app.Paused, app.Hibernated, app.Archived} {
			s.Run("sleep", "a", "--to", string(state))
			if got, vmms := s.Status("a").State, vmmsOf(s); got != state || (vmms == 1) != (state == app.Paused) {
				t.Fatalf("it is %s with %d VMMs, not %s", got, vmms, state)
			}
			res := s.Expect("a", "/", strconv.Itoa(i+2))
			if res.Wake() != string(state) || !strings.Contains(strings.Join(res.Header.Values("Server-Timing"), ""), "resume;dur=") {
				t.Errorf("a wake from %s gave the headers %v", state, res.Header)
			}
		}
		if res := s.Get("a", "/"); res.Wake() != "" {
			t.Errorf("a running app woke from %s", res.Wake())
		}
	})

	run("a 20 MB POST wakes it and arrives whole", func(t *testing.T, s *torportest.Server) {
		body := make([]byte, 20<<20)
		_, _ = rand.Read(body)
		sleepTo(t, s, "a", app.Hibernated)
		res, err := s.Send(http.MethodPost, "a", "/sha256", bytes.NewReader(body))
		if err != nil || res.Body != fmt.Sprintf("%x", sha256.Sum256(body)) || res.Wake() != "hibernated" {
			t.Fatalf("got %+v, %v", res, err)
		}
	})

	run("500 requests together cause one wake", func(t *testing.T, s *torportest.Server) {
		sleepTo(t, s, "a", app.Hibernated)
		countOnceEach(t, s, "a", 2, 500, 1, nil)
		if wakes := eventsOf(s, "a", "wake"); len(wakes) != 2 {
			t.Errorf("after the first there were %d wakes", len(wakes)-1)
		}
	})

	run("requests that land as it falls asleep are answered once", func(t *testing.T, s *torportest.Server) {
		sleeps := 0
		countOnceEach(t, s, "a", 2, 3, 20, func() {
			sleepTo(t, s, "a", []app.State{app.Paused, app.Hibernated}[sleeps%2])
			sleeps++
		})
		if sleeps < 2 {
			t.Errorf("it slept only %d times", sleeps)
		}
	})

	run("its clock is right at once, and TLS out of it works", func(t *testing.T, s *torportest.Server) {
		l, address := allowHost(t, s, "a")
		sleepTo(t, s, "a", app.Hibernated)
		time.Sleep(3 * time.Second) // for the clock to be wrong by
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{DNSNames: []string{"db.test"}, NotBefore: time.Now().Add(-time.Second), NotAfter: time.Now().Add(time.Hour)}
		cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			if conn, err := l.Accept(); err == nil {
				_, _ = io.Copy(io.Discard, tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: private}}}))
			}
		}()
		before := time.Now()
		nanos, _ := strconv.ParseInt(s.Get("a", "/time").Body, 10, 64)
		if guest := time.Unix(0, nanos); guest.Before(before.Add(-time.Second)) || guest.After(time.Now().Add(time.Second)) {
			t.Errorf("the guest's time is %v at %v", guest, before)
		}
		s.Put("a", "/tls/"+address, string(cert))
	})

	run("a read blocked on a database connection does not hang", func(t *testing.T, s *torportest.Server) {
		_, address := allowHost(t, s, "a")
		s.Get("a", "/block/"+address)
		s.Expect("a", "/outcome", "blocked")
		sleepTo(t, s, "a", app.Hibernated)
		testenv.Eventually(t, "the read has failed", func() bool { return s.Get("a", "/outcome").Body == "unblocked" })
	})

	run("copies read different random bytes", func(t *testing.T, s *torportest.Server) {
		sleepTo(t, s, "a", app.Hibernated)
		s.Run("fork", "a", "b")
		s.Run("create", "c", "--from", "seed")
		s.Run("create", "d", "--from", "seed")
		seen := map[string]bool{}
		for _, name := range []string{"a", "b", "c", "d"} {
			seen[s.Get(name, "/random").Body] = true
			if got := s.Get(name, "/files/run/torpor/app").Body; strings.TrimSpace(got) != name {
				t.Errorf("%s believes that it is %q", name, got)
			}
			if name != "a" {
				s.Run("rm", name)
			}
		}
		if len(seen) != 4 {
			t.Errorf("four copies read %v", seen)
		}
	})

	run("many sleeps keep memory and files exact, in the same space", func(t *testing.T, s *torportest.Server) {
		var early int64
		rounds := 200
		if testing.Short() {
			rounds = 30
		}
		for i := range rounds {
			if i > 0 {
				s.Expect("a", "/files/app/last", strconv.Itoa(i-1))
			}
			s.Put("a", "/files/app/last?nosync", strconv.Itoa(i))
			s.Expect("a", "/", strconv.Itoa(i+2))
			if sleepTo(t, s, "a", app.Hibernated); i == rounds/2 {
				early = s.Status("a").DiskBytes
			}
		}
		if late := s.Status("a").DiskBytes; late > early+16<<20 {
			t.Errorf("it grew from %d to %d bytes", early, late)
		}
		if unusable := eventsOf(s, "a", "snapshot-unusable"); len(unusable) > 0 {
			t.Error(unusable)
		}
	})
}

// countOnceEach has clients POST to the counter, and calls meanwhile until they are done. Each
// request must be answered, and the answers must be the counts from first on, each once.
func countOnceEach(t *testing.T, s *torportest.Server, name string, first, clients, each int, meanwhile func()) {
	t.Helper()
	counts := make([]int, clients*each)
	var wg sync.WaitGroup
	for client := range clients {
		wg.Go(func() {
			for i := range each {
				res, err := s.Send(http.MethodPost, name, "/", strings.NewReader("x"))
				if err != nil || res.Status != http.StatusOK {
					t.Errorf("got %+v, %v", res, err)
					return
				}
				counts[client*each+i], _ = strconv.Atoi(res.Body)
				if meanwhile != nil {
					time.Sleep(time.Duration(i%7) * 3 * time.Millisecond) // to land at different points of it
				}
			}
		})
	}
	done := make(chan struct{})
	go func() { wg.Wait(); close(done) }()
	for meanwhile != nil {
		select {
		case <-done:
			meanwhile = nil
		default:
			meanwhile()
		}
	}
	<-done
	slices.Sort(counts)
	for i, count := range counts {
		if count != first+i {
			t.Fatalf("answer %d has the count %d, not %d", i, count, first+i)
		}
	}
}
