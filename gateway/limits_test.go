package gateway

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"torpor/internal/testenv"
)

func TestFlood_IsTurnedAwayAtItsOwnApp(t *testing.T) {
	r := newRig(t, Config{Limits: Limits{Held: 500}})
	finish := r.holdWakes(r.add("flooded", say("awake")))
	r.add("other", say("fine"))
	var crowd []caller
	for range 500 {
		crowd = append(crowd, call(t, r.plain, "GET / HTTP/1.1\r\nHost: flooded.test\r\n\r\n"))
	}
	testenv.Eventually(t, "all are held", func() bool { return r.waker.visits.Load() == 500 })
	extra := r.get("http://flooded.test/")
	equal(t, "one more", extra.StatusCode, http.StatusServiceUnavailable)
	equal(t, "Retry-After", extra.Header.Get("Retry-After"), "5")
	equal(t, "another app", r.get("http://other.test/").body, "fine")
	finish()
	for _, c := range crowd {
		equal(t, "held", c.reply().body, "awake")
	}
}

func TestOpenRequests_AreLimitedForEachApp(t *testing.T) {
	r := newRig(t, Config{Limits: Limits{Open: 1}})
	r.add("a", func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	defer call(t, r.plain, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").Close()
	testenv.Eventually(t, "one is open", func() bool { return r.waker.open.Load() == 1 })
	equal(t, "a second", r.get("http://a.test/").StatusCode, http.StatusServiceUnavailable)
}

func TestHeaders_TooLongOrTooSlowWakeNothing(t *testing.T) {
	r := newRig(t, Config{Limits: Limits{Header: time.Second}})
	r.add("a", say("a"))
	equal(t, "long", r.get("http://a.test/", "Long: "+strings.Repeat("x", 80<<10)).StatusCode, http.StatusRequestHeaderFieldsTooLarge)
	equal(t, "slow", call(t, r.plain, "GET / HTTP/1.1\r\nHost: a.test\r\n").rest(), "")
	equal(t, "visits", r.waker.visits.Load(), 0)
}

func TestStalledVisitors_DoNotKeepAnAppAwake(t *testing.T) {
	eachProtocol(t, Config{Limits: Limits{Stall: 300 * time.Millisecond}}, func(t *testing.T, r *rig) {
		r.add("a", func(w http.ResponseWriter, req *http.Request) {
			_, err := io.Copy(io.Discard, req.Body)
			w.Header().Set("Content-Length", "1000000000")
			for chunk := make([]byte, 1<<16); err == nil; {
				_, err = w.Write(chunk)
			}
		})
		never, unused := io.Pipe()
		defer unused.Close()
		go func() { _, _ = r.try(r.request(http.MethodPost, "http://a.test/", never)) }()
		testenv.Eventually(t, "a request whose body never comes is open", func() bool { return r.waker.visits.Load() == 1 })
		r.settle()

		unread, err := r.transport.RoundTrip(r.request(http.MethodGet, "http://a.test/", nil))
		must(t, err)
		defer unread.Body.Close()
		equal(t, "a response that is never read", unread.StatusCode, 200)
		r.settle()
	})
}
