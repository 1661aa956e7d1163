package gateway

import (
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"torpor/app"
)

const (
	wakeHeader  = "Torpor-Wake"
	eventStream = "text/event-stream"
)

// first is Header.Get for a key that is already canonical, which the warm path can feel.
func first(h http.Header, key string) string {
	if values := h[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// dropHopHeaders removes what concerns one connection only.
func dropHopHeaders(h http.Header) {
	for _, names := range h["Connection"] {
		for name := range strings.SplitSeq(names, ",") {
			if name = strings.TrimSpace(name); !strings.EqualFold(name, "keep-alive") {
				h.Del(name)
			}
		}
	}
	for name, values := range h {
		switch name {
		case "Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
			"Trailer", "Transfer-Encoding", "Upgrade":
			delete(h, name)
		case "Te":
			if h[name] = []string{"trailers"}; !httpguts.HeaderValuesContainsToken(values, "trailers") {
				delete(h, name)
			}
		}
	}
}

// requestTarget is the path and query as the visitor wrote them.
func requestTarget(r *http.Request) string {
	if r.URL.Scheme == "" {
		return r.RequestURI
	}
	_, rest, _ := strings.Cut(r.RequestURI, "://")
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		return "/" + strings.TrimPrefix(rest[i:], "/")
	}
	return "/"
}

// upgradeOf returns the protocol to switch to, if any. Never h2c: requests inside such a
// tunnel would reach the app with headers that the gateway has not seen.
func upgradeOf(r *http.Request) string {
	protocol := first(r.Header, "Upgrade")
	if protocol == "" || r.ProtoMajor != 1 || r.ContentLength != 0 ||
		!httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade") ||
		strings.Contains(strings.ToLower(protocol), "h2c") {
		return ""
	}
	return protocol
}

// isNavigation says whether a browser is loading a page. Browsers send Sec-Fetch-Mode only to
// secure origins, and Upgrade-Insecure-Requests only when they navigate.
func isNavigation(r *http.Request) bool { return r.Method == http.MethodGet && wantsPage(r) }

func wantsPage(r *http.Request) bool {
	if mode := first(r.Header, "Sec-Fetch-Mode"); mode != "" {
		return mode == "navigate"
	}
	return first(r.Header, "Upgrade-Insecure-Requests") == "1" && strings.Contains(first(r.Header, "Accept"), "text/html")
}

// takeHeaders adds the app's headers to the response, and what the gateway has to say.
func (v *visit) takeHeaders(from http.Header) {
	dropHopHeaders(from)
	delete(from, wakeHeader)
	h := v.w.Header()
	for name, values := range from {
		if own := h[name]; own != nil {
			values = append(own, values...)
		}
		h[name] = values
	}
	if _, ok := h["Content-Type"]; !ok {
		h["Content-Type"] = nil // or net/http would guess one
	}
	describeWake(h, v.wake)
}

func describeWake(h http.Header, wake *app.Wake) {
	if wake == nil {
		return
	}
	h.Set(wakeHeader, wake.From)
	entries := make([]string, len(wake.Stages))
	for i, stage := range wake.Stages {
		entries[i] = stage.Name + ";dur=" + strconv.FormatFloat(stage.MS, 'f', -1, 64)
	}
	if len(entries) > 0 {
		h["Server-Timing"] = append([]string{strings.Join(entries, ", ")}, h["Server-Timing"]...)
	}
}
