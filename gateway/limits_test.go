package gateway

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"torpor/internal/check"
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
	check.Equal(t, "one more", extra.StatusCode, http.StatusServiceUnavailable)
	check.Equal(t, "Retry-After", extra.Header.Get("Retry-After"), "5")
	check.Equal(t, "another app", r.get("http://other.test/").body, "fine")
	finish()
	for _, c := range crowd {
		check.Equal(t, "held", c.reply().body, "awake")
	}
}

func TestOpenRequests_AreLimitedForEachApp(t *testing.T) {
	r := newRig(t, Config{Limits: Limits{Open: 1}})
	r.add("a", func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	defer call(t, r.plain, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").Close()
	testenv.Eventually(t, "one is open", func() bool { return r.waker.open.Load() == 1 })
	check.Equal(t, "a second", r.get("http://a.test/").StatusCode, http.StatusServiceUnavailable)
}

func TestHeaders_TooLongOrTooSlowWakeNothing(t *testing.T) {
	r := newRig(t, Config{Limits: Limits{Header: time.Second}})
	r.add("a", say("a"))
	check.Equal(t, "long", r.get("http://a.test/", "Long: "+strings.Repeat("x", 80<<10)).StatusCode, http.StatusRequestHeaderFieldsTooLarge)
	check.Equal(t, "slow", call(t, r.plain, "GET / HTTP/1.1\r\nHost: a.test\r\n").rest(), "")
	check.Equal(t, "visits", r.waker.visits.Load(), 0)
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
		check.OK(t, err)
		defer unread.Body.Close()
		check.Equal(t, "a response that is never read", unread.StatusCode, 200)
		r.settle()
	})
}

func TestBody_ThatNobodyWantsIsNotWaitedForButTheAPIsIs(t *testing.T) {
	r := newRig(t, Config{Limits: Limits{Stall: 300 * time.Millisecond}, Admin: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/v1/exec" {
			body, _ := io.ReadAll(req.Body)
			_, _ = w.Write(body)
		}
	})})
	begin := func(line, host string) caller {
		return call(t, r.plain, line+" HTTP/1.1\r\nContent-Length: 5\r\nHost: "+host+"\r\n\r\n")
	}
	exec := begin("POST /v1/exec", "torpor.test")
	for _, c := range []caller{begin("POST /", "none.test"), begin("POST /v1/refused", "torpor.test")} {
		check.Equal(t, "answered, then closed", strings.HasPrefix(c.rest(), "HTTP/1.1 "), true)
	}
	check.Equal(t, "a long answer", strings.HasPrefix(begin("GET /assets/style.css", "torpor.test").rest(), "HTTP/1.1 200"), true)
	exec.send("input")
	check.Equal(t, "late input", exec.reply().body, "input")
}
