package e2e

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"torpor/app"
	"torpor/internal/browsertest"
	"torpor/internal/check"
	"torpor/internal/statetest"
	"torpor/internal/torportest"
)

func signIn(t *testing.T, s *torportest.Server, b *browsertest.Browser, name, previewsOf string) {
	t.Helper()
	token, err := s.Client().CreateToken(t.Context(), name, previewsOf)
	check.OK(t, err)
	b.Await(`document.activeElement.id == "token"`)
	b.Type(token.Secret + kb.Enter)
	b.See("#sign-out", "Sign out")
}

func TestDashboardShowsAndOperatesApps(t *testing.T) {
	t.Parallel()
	s := torportest.Start(t, "--node", "node-1")
	api, ctx := s.Client(), t.Context()
	dir := torportest.Template(t, "")
	torportest.WriteFile(t, dir, "version", "one")
	s.Deploy("shop", dir)
	torportest.WriteFile(t, dir, "version", "two")
	s.Deploy("shop", dir)
	s.Deploy("shop", dir, "--preview", "new-cart")
	for _, name := range []string{"billing", "docs", "reports", "staging", "status-page", "wiki"} {
		_, err := api.Create(ctx, name, "shop")
		check.OK(t, err)
	}
	s.Get("docs", "/")
	s.Run("sleep", "docs", "--to", "paused")
	for i := range 14 {
		_, err := api.Sleep(ctx, "shop", []app.State{app.Paused, app.Hibernated, app.Hibernated}[i%3])
		check.OK(t, err)
		s.Get("shop", "/")
	}

	b := browsertest.Start(t)
	b.Open(s.URL("torpor", "/"))
	b.Await(`document.activeElement.id == "token"`)
	b.Type("wrong" + kb.Enter)
	b.See("#refused", "wrong, or was revoked")
	b.Shoot("sign-in")
	signIn(t, s, b, "operator", "")
	check.Equal(t, "what outlives the tab", browsertest.Eval[string](b, `document.cookie + localStorage.length`), "0")
	b.See("#apps", "preview of shop")
	b.Click(`#apps a[href^="#/shop/"]`)
	b.See("#tab h3", "from hibernated")
	b.See(".legend", "from paused")
	b.Shoot("dashboard")
	b.Click(".chart button[data-state=paused]")
	b.See("#tab h3", "from paused")

	const markup = `<img src=x onerror=alert(1)>`
	s.Get("shop", "/log/"+url.PathEscape(markup))
	b.Click(`nav a[href$=logs]`)
	b.See(".logs", markup)

	b.Click("[data-action=Sleep]")
	b.See("h2 .state", "hibernated")
	b.Click("[data-action=Wake]")
	b.See("h2 .state", "running")
	s.Run("sleep", "shop", "--to", "paused")
	b.See("h2 .state", "paused") // by itself

	b.Click(`nav a[href$=checkpoints]`)
	b.Click("[data-action=Checkpoint]")
	b.See("#notice", "Checkpoint shop: done")
	count := s.Get("shop", "/").Body
	b.Click("[data-action=Restore]")
	b.Click("#ask-yes")
	b.See("#notice", "Restore shop: done")
	s.Expect("shop", "/", count)

	b.Click("[data-action=Fork]")
	b.Type("docs" + kb.Enter)
	b.See("#notice.problem", "docs")
	b.Click("[data-action=Fork]")
	b.Type("copy" + kb.Enter)
	b.See("h2", "copy")
	b.Click("[data-action=Remove]")
	b.Type(kb.Enter) // the focus is on Cancel
	s.Get("copy", "/")
	b.Click("[data-action=Remove]")
	b.Shoot("confirm")
	b.Type(kb.Tab + kb.Enter)
	b.See("#detail", "Choose an app")
	s.Refuse("no app", "status", "copy")

	b.Resize(360, 740)
	b.Shoot("phone-list")
	b.Click(`#apps a[href^="#/shop/"]`)
	for _, tab := range []string{"wakes", "logs", "checkpoints", "events", "releases"} {
		b.Click(`nav a[href$=` + tab + `]`)
		b.Await(`document.querySelector("nav [aria-current]").textContent == "` + tab + `"`)
		check.Equal(t, tab+" fits a phone", browsertest.Eval[bool](b, `[document.documentElement, document.getElementById("tab")].every(e => e.scrollWidth <= e.clientWidth)`), true)
		b.Shoot("phone-" + tab)
	}
	b.Click(`tr:last-child [data-action="Roll back"]`)
	b.Click("#ask-yes")
	b.See("#notice", "Roll back shop: done")
	s.Expect("shop", "/files/app/version", "one")
	b.Click(".back")

	s.Run("token", "revoke", "operator")
	b.See("#refused", "revoked")
	signIn(t, s, b, "ci", "shop")
	b.See("#range", "1 of 1")
}

func TestDashboardFindsOneOfTenThousandAppsByKeyboard(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts no VM, and a short run is for trying a VMM")
	}
	redis := strings.Replace(statetest.Redis(t).URL(), "/self/", fmt.Sprintf("/%d/", os.Getpid()), 1)
	// The catalog's stored format, in one write: ten thousand durable creations would take minutes.
	entries := map[string]string{}
	for i := range 10_000 {
		entries[fmt.Sprint("apps/id", i)] = fmt.Sprintf(`{"format": 1, "key": "apps/id%d", "rev": "1", "record": {
			"id": "id%d", "name": "app-%04d", "node": "one", "fence": 1,
			"release": {"generation": "%064d", "config": {"idle": {"archive": "never"}}}}}`, i, i, i, 0)
	}
	check.OK(t, statetest.Open(t, redis, nil).Client().HSet(t.Context(), "torpor:entries", entries).Err())
	s := torportest.Start(t, "--redis", redis, "--node", "one")

	b := browsertest.Start(t)
	b.Open(s.URL("torpor", "/"))
	signIn(t, s, b, "operator", "")
	b.See("#range", "1–50 of 10,000")
	if n := browsertest.Eval[int](b, `document.querySelectorAll("*").length`); n > 1000 {
		t.Errorf("the page has %d elements", n)
	}
	b.Click("#next")
	b.See("#apps", "app-0099")
	b.Type("/")
	b.Await(`document.activeElement.id == "search"`)
	b.Type(kb.Backspace + "APP-987") // unlike a keyboard, chromedp types a character whose keydown was handled
	b.See("#range", "1–10 of 10")
	b.Type(kb.ArrowDown + kb.ArrowDown + kb.ArrowDown + kb.ArrowUp + kb.Enter)
	b.See("h2", "app-9871")
	b.See("#apps a:focus", "app-9871") // refreshing leaves the focus where it was
	t.Logf("the list's median call took %.0f ms", browsertest.Eval[float64](b, `(times => times[times.length >> 1])(
		performance.getEntriesByType("resource").filter(e => e.name.includes("/v1/apps?")).map(e => e.duration).sort((a, b) => a - b))`))
}
