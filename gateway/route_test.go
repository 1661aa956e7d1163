package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
)

func TestRouting_ByHost(t *testing.T) {
	r := newRig(t, Config{Domain: "Apps.Test.", Admin: say("admin")})
	r.add("shop", say("shop"), func(rec *app.Record) { rec.Domains = []string{"shop.example"} })
	r.add("unbuilt", say("unbuilt"), func(rec *app.Record) { rec.Release.Generation = "" })
	r.update(r.add("gone", say("gone")), func(rec *app.Record) { rec.Removed = time.Now() })
	for host, want := range map[string]string{
		"shop.apps.test": "shop", "SHOP.Apps.test:8080": "shop", "shop.apps.test.:80": "shop", "Shop.Example.": "shop",
		"torpor.apps.test:1": "admin", "x.shop.apps.test": "", "shop": "", "shop.xapps.test": "", "apps.test": "",
		"unbuilt.apps.test": "", "gone.apps.test": "", "[::1]:80": "", "127.0.0.1": "", "": "",
	} {
		got := call(t, r.plain, "GET /v1/x HTTP/1.1\r\nHost: "+host+"\r\n\r\n").reply()
		if want == "" {
			check.Equal(t, host, got.StatusCode, http.StatusNotFound)
		} else {
			check.Equal(t, host, got.body, want)
		}
	}
	check.Equal(t, "visits", r.waker.visits.Load(), 4)
}

func TestRouting_AppSeesTheTargetByteForByte(t *testing.T) {
	r := newRig(t, Config{})
	r.add("a", mirror)
	for sent, want := range map[string]string{
		"/a%2Fb//c/../d?x=%zz;y": "", "//evil/%7e?": "", `/"{é}|\^?a=b&&c#d`: "", "/healthz": "", "/.torpor/login": "",
		"http://a.test/x%2f?y": "/x%2f?y", "http://a.test": "/", "http://a.test?q": "/?q",
	} {
		if want == "" {
			want = sent
		}
		check.Equal(t, sent, call(t, r.plain, "GET "+sent+" HTTP/1.1\r\nHost: a.test\r\n\r\n").reply().body, want)
	}
}

func TestRouting_RefusesWhatHTTP1CannotSay(t *testing.T) {
	r := newRig(t, Config{})
	r.useH2C()
	r.add("a", mirror)
	req := r.request(http.MethodGet, "http://a.test/", nil)
	req.URL.Opaque = "/x HTTP/1.0"
	got, err := r.try(req)
	check.OK(t, err)
	check.Equal(t, "a space in the path", got.StatusCode, http.StatusBadRequest)
	check.Equal(t, "CONNECT", call(t, r.plain, "CONNECT a.test:80 HTTP/1.1\r\nHost: a.test\r\n\r\n").reply().StatusCode, http.StatusBadRequest)
	check.Equal(t, "visits", r.waker.visits.Load(), 0)
}

func TestForwardedHeaders_BelievedOnlyFromTrustedProxies(t *testing.T) {
	claims := []string{"X-Forwarded-For: 192.0.2.9, 198.51.100.1, 10.1.1.1", "X-Forwarded-Proto: https", "X-Forwarded-Host: outer",
		"Forwarded: for=x", "X-Real-IP: 192.0.2.9", "X_Forwarded_Port: 1"}
	check := func(cfg Config, want map[string]string, extra ...string) {
		r := newRig(t, cfg)
		r.add("a", mirror)
		got := r.get("http://A.test:81/", append(extra, claims...)...)
		want["Host"] = "A.test:81"
		for name, value := range want {
			check.Equal(t, name, strings.Join(got.Header.Values("Saw-"+name), "|"), value)
		}
	}
	check(Config{}, map[string]string{"X-Forwarded-For": "127.0.0.1", "X-Real-Ip": "127.0.0.1", "X-Forwarded-Proto": "http",
		"X-Forwarded-Host": "A.test:81", "Forwarded": "", "X_Forwarded_Port": "", "Hop": "", "Connection": ""},
		"Connection: X-Forwarded-For, hop", "Hop: 1")
	check(Config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("10.0.0.0/8")}},
		map[string]string{"X-Forwarded-For": "192.0.2.9, 198.51.100.1, 10.1.1.1, 127.0.0.1", "X-Real-Ip": "198.51.100.1",
			"X-Forwarded-Proto": "https", "X-Forwarded-Host": "outer"})
}

func TestWakeHeaders_OnlyTheGatewayWritesThem(t *testing.T) {
	r := newRig(t, Config{})
	r.add("a", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Torpor-Wake", "forged")
		w.Header().Set("Server-Timing", "db;dur=2")
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"Torpor-Wake", "forged")
	})
	warm := r.get("http://a.test/")
	check.Equal(t, "warm", warm.Header.Get("Torpor-Wake")+warm.Trailer.Get("Torpor-Wake"), "")
	r.waker.onConnect(func(context.Context, app.Visit) (*app.Wake, error) { return aWake(), nil })
	woken := r.get("http://a.test/").Header
	check.Equal(t, "Torpor-Wake", strings.Join(woken["Torpor-Wake"], "|"), "hibernated")
	check.Equal(t, "Server-Timing", strings.Join(woken["Server-Timing"], ", "), "restore;dur=4.25, resume;dur=1, db;dur=2")
}

func TestFailures_HaveAStatusAndHideTheCause(t *testing.T) {
	r := newRig(t, Config{})
	r.add("a", say("a"))
	for kind, status := range map[error]int{errors.New("panic"): 502, app.ErrNoRoom: 503, app.ErrStopping: 503, app.ErrNotFound: 404} {
		r.waker.onConnect(func(context.Context, app.Visit) (*app.Wake, error) { return nil, fmt.Errorf("hunter2: %w", kind) })
		for _, header := range []string{navigate, "Accept: */*"} {
			got := r.get("http://a.test/", header)
			check.Equal(t, kind.Error(), got.StatusCode, status)
			check.Equal(t, "Retry-After", got.Header.Get("Retry-After") != "", status == 503)
			check.Equal(t, "HTML", strings.Contains(got.body, "<h1>"), header == navigate)
			check.Equal(t, "cause shown", strings.Contains(got.body, "hunter2"), false)
		}
	}
}

// holdWakes makes the named app's wake last until the returned function is called.
func (r *rig) holdWakes(rec *app.Record) (finish func()) {
	awake := make(chan struct{})
	r.waker.onConnect(func(ctx context.Context, visit app.Visit) (*app.Wake, error) {
		if visit.App != rec.ID {
			return nil, nil
		}
		select {
		case <-awake:
			return aWake(), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	return func() { close(awake) }
}

func TestWaitingPage_OnlyForBrowserNavigations(t *testing.T) {
	r := newRig(t, Config{Limits: Limits{Patience: 50 * time.Millisecond}})
	finish := r.holdWakes(r.add("a", say("ready")))
	var patient []caller
	for _, start := range []string{
		"GET / HTTP/1.1\r\nAccept: text/html", "GET / HTTP/1.1\r\nSec-Fetch-Mode: cors\r\nAccept: text/html", "POST / HTTP/1.1\r\n" + navigate,
	} {
		patient = append(patient, call(t, r.plain, start+"\r\nHost: a.test\r\n\r\n"))
	}
	for _, headers := range [][]string{{navigate}, {"Accept: text/html,*/*", "Upgrade-Insecure-Requests: 1"}} {
		got := r.get("http://a.test/", headers...)
		check.Equal(t, "status", got.StatusCode, http.StatusServiceUnavailable)
		check.Equal(t, "Cache-Control", got.Header.Get("Cache-Control"), "no-store")
		check.Equal(t, "reloads", strings.Contains(got.body, `http-equiv="refresh"`), true)
	}
	finish()
	for _, c := range patient {
		check.Equal(t, "after waiting", c.reply().body, "ready")
	}
}

func TestAnswers_LeaveTheAppAsleep(t *testing.T) {
	r := newRig(t, Config{})
	r.add("a", say("app"), func(rec *app.Record) {
		rec.Release.Config.Answers = []app.Answer{
			{Path: "/healthz", Body: "ok"}, {Path: "/wp-*", Status: 404, Body: "no"}, {Path: "/", UserAgent: "uptimebot", Body: "up"},
		}
	})
	check.Equal(t, "path", r.get("http://a.test/healthz?t=1").body, "ok")
	check.Equal(t, "prefix", r.get("http://a.test/wp-admin/x").StatusCode, 404)
	check.Equal(t, "agent", r.get("http://a.test/", "User-Agent: Mozilla (UptimeBot/2)").body, "up")
	check.Equal(t, "HEAD", r.do(http.MethodHead, "http://a.test/healthz", nil).StatusCode, 200)
	check.Equal(t, "visits", r.waker.visits.Load(), 0)
	check.Equal(t, "another agent", r.get("http://a.test/").body, "app")
	check.Equal(t, "a longer path", r.get("http://a.test/healthz/db").body, "app")
	check.Equal(t, "POST", r.do(http.MethodPost, "http://a.test/healthz", nil).body, "app")
}

func TestWhy_NamesTheVisitWithoutItsQuery(t *testing.T) {
	r := newRig(t, Config{})
	r.add("a", say(""))
	for want, headers := range map[string][]string{
		"GET /live": nil, "event stream /live": {"Accept: text/event-stream"}, "WebSocket /live": {"Connection: Upgrade", "Upgrade: websocket"},
	} {
		r.get("http://a.test/live?token=secret", headers...)
		check.Equal(t, "why", r.waker.lastVisit().Why, want)
	}
}

func TestProbes_AnswerAtTheNodeAndTheAdminHost(t *testing.T) {
	var draining atomic.Bool
	r := newRig(t, Config{Ready: func() error {
		if draining.Load() {
			return errors.New("draining")
		}
		return nil
	}})
	check.Equal(t, "ready", r.get("http://192.0.2.1/readyz").StatusCode, 200)
	draining.Store(true)
	check.Equal(t, "draining", r.get("http://torpor.test/readyz").StatusCode, 503)
	check.Equal(t, "alive", r.get("http://torpor.test/healthz").StatusCode, 200)
	check.Equal(t, "an unknown app", r.get("http://nope.test/healthz").StatusCode, 404)
}

func TestGuests_ReachPublicAppsOnly(t *testing.T) {
	r := newRig(t, Config{Admin: say("admin"), TrustedProxies: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}})
	r.add("a", mirror)
	r.add("private", mirror, func(rec *app.Record) { rec.Access.Private = true })
	door := listen(t)
	ask := func(host string) reply {
		c := call(t, door.Addr().String(), "GET / HTTP/1.1\r\nX-Forwarded-For: 192.0.2.1\r\nHost: "+host+"\r\n\r\n")
		conn, err := door.Accept()
		check.OK(t, err)
		r.ServeInternal(conn, 80)
		return c.reply()
	}
	check.Equal(t, "origin", ask("a.test").Header.Get("Saw-X-Forwarded-For"), "127.0.0.1")
	check.Equal(t, "private app", ask("private.test").StatusCode, 403)
	check.Equal(t, "API", ask("torpor.test").StatusCode, 404)
}
