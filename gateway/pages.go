package gateway

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
)

// page is what the gateway says for itself. None gives a cause: that is for the operator.
type page struct {
	Status      int
	Title, Text string
	RetryAfter  int  // seconds
	Waiting     bool // the page loads itself again

	Password      bool // the page has the password form
	Next, Problem string

	Host string
}

var (
	pageWaking = page{Status: http.StatusServiceUnavailable, RetryAfter: 1, Waiting: true,
		Title: "Waking up", Text: "This app was asleep. The page will load by itself as soon as it is ready."}
	pageBusy = page{Status: http.StatusServiceUnavailable, RetryAfter: 5, Waiting: true,
		Title: "Busy right now", Text: "There is no room for this request at the moment. Try again in a few seconds."}
	pageUnknown = page{Status: http.StatusNotFound,
		Title: "No app here", Text: "Nothing is deployed at this address. Check its spelling; if it was a preview, it may have expired."}
	pageFailed = page{Status: http.StatusBadGateway,
		Title: "This app is not answering", Text: "It could not start, or it dropped the request. If it is yours, torpor status and torpor logs say why."}
	pageTimeout = page{Status: http.StatusGatewayTimeout,
		Title: "This app took too long", Text: "It got the request but did not answer in time. What you asked for may still have happened."}
	pageBadRequest = page{Status: http.StatusBadRequest,
		Title: "Bad request", Text: "The request was malformed, or did not arrive in full."}
	pagePrivate = page{Status: http.StatusForbidden,
		Title: "This app is private", Text: "Ask its owner for a share link."}
	pageLinkExpired = page{Status: http.StatusForbidden,
		Title: "This link no longer works", Text: "It has expired or was revoked. Ask the app's owner for a new one."}
	pagePassword = page{Status: http.StatusUnauthorized, Password: true,
		Title: "This app is private", Text: "It needs a password."}
	pageNoAuthority = page{Status: http.StatusBadGateway,
		Title: "Sign-in is unavailable", Text: "The service that checks who you are did not answer. Try again shortly."}
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Parse(pageSource))

// show answers with a page for a browser, and with a line of text for any other client.
func (v *visit) show(p page) {
	h := v.w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	if p.RetryAfter > 0 {
		h.Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	describeWake(h, v.wake)
	if v.r.ContentLength != 0 && v.r.ProtoMajor == 1 {
		h.Set("Connection", "close") // or net/http would wait for the body before it answers
	}

	var body bytes.Buffer
	if wantsPage(v.r) {
		h.Set("Content-Type", "text/html; charset=utf-8")
		h.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'")
		if p.Password {
			h.Set("X-Frame-Options", "DENY")
		}
		p.Host = hostName(v.r.Host)
		p.Waiting = p.Waiting && v.r.Method == http.MethodGet // a reload would lose a form
		_ = pageTemplate.Execute(&body, p)                    // cannot fail for this type
	} else {
		h.Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintf(&body, "%s. %s\n", p.Title, cmp.Or(p.Problem, p.Text))
	}
	h.Set("Content-Length", strconv.Itoa(body.Len()))
	v.writeHeader(p.Status)
	v.sent, _ = body.WriteTo(v.w)
}
