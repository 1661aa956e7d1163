package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/statetest"
	"torpor/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// fixture is an API with a catalog and no VMs: a call that gets as far as one panics.
type fixture struct {
	*testing.T
	*Server
	remote            http.Handler
	admin, previewing string
}

func newFixture(t *testing.T) *fixture {
	s := New(Config{Catalog: statetest.Catalog(t), Info: client.Info{Domain: "apps.example"}, Log: slog.New(slog.DiscardHandler)})
	f := &fixture{T: t, Server: s, remote: s.Remote()}
	var err error
	_, f.admin, err = s.Catalog.CreateToken(t.Context(), "admin", "")
	check.OK(t, err)
	_, f.previewing, err = s.Catalog.CreateToken(t.Context(), "ci", "shop")
	check.OK(t, err)
	for name, preview := range map[string]*app.Preview{
		"shop": nil, "blog": nil, "shop-1": {Of: "shop"}, "blog-1": {Of: "blog"}, source.PreviewName("shop", "taken"): nil,
	} {
		check.OK(t, s.Catalog.Create(t.Context(), &app.Record{ID: app.NewID(), Name: name, Preview: preview}))
	}
	return f
}

func (f *fixture) send(req *http.Request, token string) *httptest.ResponseRecorder {
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	res := httptest.NewRecorder()
	f.remote.ServeHTTP(res, req)
	return res
}

func (f *fixture) expect(status int, token, method, path, body string) {
	f.Helper()
	if res := f.send(httptest.NewRequest(method, path, strings.NewReader(body)), token); res.Code != status {
		f.Errorf("%s %s %s: got %d %s, want %d", method, path, body, res.Code, res.Body, status)
	}
}

func (f *fixture) client() *client.Client {
	server := httptest.NewServer(f.remote)
	f.Cleanup(server.Close)
	c, err := client.Remote(server.URL, f.admin+"\r\n")
	check.OK(f.T, err)
	return c
}

func TestEveryRemoteCallNeedsALiveToken(t *testing.T) {
	f := newFixture(t)
	check.OK(t, f.Catalog.RevokeToken(t.Context(), "admin"))
	for _, r := range f.routes() {
		for _, token := range []string{"", "torpor_wrong", f.admin} {
			f.expect(http.StatusUnauthorized, token, r.method, pathParameter.ReplaceAllString(r.path, "shop"), "")
		}
	}
}

func TestAPreviewTokenReachesOnlyItsAppsPreviews(t *testing.T) {
	f := newFixture(t)
	for _, r := range f.routes() {
		path := func(name string) string { return pathParameter.ReplaceAllString(r.path, name) }
		switch {
		case r.audience == operators:
			f.expect(http.StatusForbidden, f.previewing, r.method, path("shop-1"), "")
		case strings.Contains(r.path, ":app"):
			for _, name := range []string{"shop", "blog", "blog-1"} {
				f.expect(http.StatusNotFound, f.previewing, r.method, path(name), "")
			}
		case strings.Contains(r.path, ":scope"):
			f.expect(http.StatusForbidden, f.previewing, r.method, path("blog"), "")
		}
	}
	for _, deploy := range []string{
		`{"name": "shop"}`, `{"name": "shop-1"}`, `{"name": "blog", "preview": "1"}`,
		`{"plan": {"config": {"name": "blog"}}, "preview": "1"}`, `{"name": "shop", "preview": "taken"}`,
	} {
		f.expect(http.StatusForbidden, f.previewing, http.MethodPost, "/v1/deploys", deploy)
	}
	f.expect(http.StatusOK, f.previewing, http.MethodGet, "/v1/apps/shop-1/events", "")
}

func TestAPageOfAnotherOriginIsGrantedNothing(t *testing.T) {
	f := newFixture(t)
	for _, method := range []string{http.MethodOptions, http.MethodGet} {
		req := httptest.NewRequest(method, "/v1/tokens?token="+f.admin, nil)
		req.Header.Set("Origin", "http://shop.apps.example")
		req.AddCookie(&http.Cookie{Name: "token", Value: f.admin})
		res := f.send(req, "")
		if res.Code != http.StatusUnauthorized || res.Header().Get("Access-Control-Allow-Origin") != "" || res.Header().Get("Set-Cookie") != "" {
			t.Errorf("%s: got %d %v", method, res.Code, res.Header())
		}
	}
}

func TestOversizedBodiesAreRefused(t *testing.T) {
	f := newFixture(t)
	large := strings.Repeat(" ", int(small)+1)
	for _, body := range []io.Reader{strings.NewReader(large), io.MultiReader(strings.NewReader(large))} { // with a length, and without
		if res := f.send(httptest.NewRequest(http.MethodPost, "/v1/tokens", body), f.admin); res.Code != http.StatusRequestEntityTooLarge {
			t.Errorf("got %d %s", res.Code, res.Body)
		}
	}
}

func TestBadInputIsRefusedAndChangesNothing(t *testing.T) {
	f := newFixture(t)
	before := f.Catalog.ByName("shop")
	for _, call := range []string{
		`POST /sleep {"to":"running"}`, `POST /sleep {"too":"paused"}`, `POST /sleep {`, `POST /fork {"name":"Not_A_Name!"}`,
		`POST /restore {}`, `POST /exec {"argv":["ls"]}`, `GET /logs?tail=x `, `POST /links {"ttl":"1h"}`,
		`PUT /domains/blog.apps.example `, `PUT /domains/*.example.com `, `PUT /domains/10.0.0.1 `, `PUT /domains/a..b `, `PUT /domains/a.b:80 `,
		`PUT /allow/db:5432 `, `PUT /allow/10.0.0.5:0 `, `POST /ports {"listen":"127.0.0.1:5432","guest":0}`,
		`PUT /access {"mode":"secret"}`, `PUT /access {"mode":"password"}`, `PUT /access {"mode":"forward-auth","url":"sso"}`,
	} {
		parts := strings.SplitN(call, " ", 3)
		f.expect(http.StatusBadRequest, f.admin, parts[0], "/v1/apps/shop"+parts[1], parts[2])
	}
	if f.Catalog.ByName("shop") != before {
		t.Error("the record was changed")
	}
}

func TestDomainsAreKeptAsBrowsersSendThem(t *testing.T) {
	c := newFixture(t).client()
	for _, domain := range []string{"Shop.Example.COM.", "shop.example.com", "bücher.example"} {
		_, err := c.AddDomain(t.Context(), "shop", domain)
		check.OK(t, err)
	}
	settings, err := c.Settings(t.Context(), "shop")
	check.OK(t, err)
	if want := []string{"shop.example.com", "xn--bcher-kva.example"}; !slices.Equal(settings.Domains, want) {
		t.Errorf("got %v, want %v", settings.Domains, want)
	}
	if _, err := c.AddDomain(t.Context(), "blog", "SHOP.example.com"); !errors.Is(err, app.ErrExists) {
		t.Errorf("another app took the domain: %v", err)
	}
}

func TestAPortInUseIsRefused(t *testing.T) {
	c := newFixture(t).client()
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	_, err := c.AddPort(t.Context(), "shop", app.TCPPort{Listen: netip.MustParseAddrPort(other.Listener.Addr().String()), Guest: 80})
	if !errors.Is(err, app.ErrInvalid) || !strings.Contains(err.Error(), "in use") {
		t.Errorf("got %v", err)
	}
}

func TestSettingAccessRevokesEarlierLinks(t *testing.T) {
	f := newFixture(t)
	c := f.client()
	for epoch, access := range []client.Access{
		{Mode: client.Password, Password: "open sesame"}, {Mode: client.ForwardAuth, URL: "http://sso.example/verify"},
		{Mode: client.Private}, {Mode: client.Public},
	} {
		settings, err := c.SetAccess(t.Context(), "shop", access)
		check.OK(t, err)
		if stored := f.Catalog.ByName("shop").Access; settings.Access != access.Mode || stored.Epoch != epoch+1 || strings.Contains(stored.PasswordHash, "sesame") {
			t.Errorf("%s: got %s, stored as %+v", access.Mode, settings.Access, stored)
		}
	}
}

func TestProgressSurvivesBeingCutAnywhere(t *testing.T) {
	const text = "naïve 日本語 🙂\n"
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var wire bytes.Buffer
		w := &frameWriter[client.App]{out: &wire}
		for part := range slices.Chunk([]byte(text), 1+random.IntN(7)) {
			_, err := w.Write(part)
			check.OK(t, err)
		}
		got := ""
		for lines := json.NewDecoder(&wire); lines.More(); {
			var frame client.Frame[client.App]
			check.OK(t, lines.Decode(&frame))
			got += frame.Progress
		}
		if got != text {
			t.Fatalf("got %q", got)
		}
	}
}
