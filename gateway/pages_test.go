package gateway

import (
	"strings"
	"testing"
	"time"

	"torpor/internal/browsertest"
	"torpor/internal/check"
)

func TestPages_InABrowser(t *testing.T) {
	r := newRig(t, Config{Domain: "localhost", Admin: say("API"), Limits: Limits{Patience: 200 * time.Millisecond}})
	at := func(name string) string {
		return "http://" + strings.Replace(r.plain, "127.0.0.1", name+".localhost", 1)
	}
	finish := r.holdWakes(r.add("shop", mirror, withPassword("open sesame")))
	r.addAt("broken", freeAddr(t))
	b := browsertest.Start(t)

	b.Open(at("shop") + "/cart?item=1")
	b.Await(`document.activeElement.type == "password"`)
	b.Type("wrong\r")
	b.See("[role=alert]", "not the password")
	b.Shoot("password")
	b.Await(`document.activeElement.type == "password"`)
	b.Type("open sesame\r")
	b.See("h1", "Waking up")
	b.Shoot("waiting")
	finish()
	b.See("body", "/cart?item=1")

	// An app's page can read nothing of the dashboard or the API.
	for _, path := range []string{"/", "/assets/api.js", "/v1/apps"} {
		check.Equal(t, path, browsertest.Eval[string](b, `fetch("`+at("torpor")+path+`").then(() => "read", () => "refused")`), "refused")
	}
	page := r.get(at("torpor"))
	check.Equal(t, "framing", strings.Contains(page.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'"), true)

	b.Resize(360, 640)
	for name, title := range map[string]string{"broken": "not answering", strings.Repeat("x", 60): "No app here"} {
		b.Open(at(name))
		b.See("h1", title)
		check.Equal(t, "fits a phone", browsertest.Eval[bool](b, "document.documentElement.scrollWidth <= innerWidth"), true)
		b.Shoot("error-" + name[:6])
	}
}
