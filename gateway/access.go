package gateway

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"torpor/app"
)

const (
	loginPath     = "/.torpor/login"
	sessionLength = 7 * 24 * time.Hour
	plainCookie   = "torpor_access"
	// Browsers let no other host set a cookie with this prefix.
	secureCookie = "__Host-" + plainCookie
)

func isPrivate(rec *app.Record) bool {
	return rec.Access.Private || rec.Access.PasswordHash != "" || rec.Access.ForwardAuth != ""
}

// admit decides whether the request goes on to the app, and has answered it if not.
// It takes Torpor's credentials out of every request, since an app may once have been private.
func (v *visit) admit() bool {
	links, cookies := v.takeLinks(), v.takeCookies()
	if !isPrivate(v.rec) {
		return true
	}
	access := v.rec.Access
	if access.ForwardAuth != "" {
		dropHeaders(v.r.Header, claimsIdentity)
	}
	if access.PasswordHash != "" && v.r.Method == http.MethodPost && v.r.URL.Path == loginPath {
		v.login()
		return false
	}

	if expires, ok := v.anyValid(linkScope(v.rec), links); ok {
		v.setCookie(expires)
		if isNavigation(v.r) {
			v.redirect(v.target) // takes the pass out of the address bar and of Referer
			return false
		}
		return v.admitWithPass()
	}
	if _, ok := v.anyValid(cookieScope(v.rec), cookies); ok {
		return v.admitWithPass()
	}

	var refusal error
	if _, password, ok := v.r.BasicAuth(); ok && access.PasswordHash != "" {
		if refusal = v.g.passwords.guess(v.r.Context(), v.rec, v.from.client, password); refusal == nil {
			v.r.Header.Del("Authorization")
			return true
		}
	}
	switch {
	case access.ForwardAuth != "":
		return v.askAuthority()
	case access.PasswordHash != "":
		v.askForPassword(v.target, refusal)
	case len(links) > 0:
		v.show(pageLinkExpired)
	default:
		v.show(pagePrivate)
	}
	return false
}

// admitWithPass leaves Basic credentials for the app, unless they hold Torpor's password.
func (v *visit) admitWithPass() bool {
	hash := v.rec.Access.PasswordHash
	if _, password, ok := v.r.BasicAuth(); ok && hash != "" {
		if err := v.g.passwords.compare(v.r.Context(), hash, password, nil); !errors.Is(err, errWrongPassword) {
			v.r.Header.Del("Authorization")
		}
	}
	return true
}

func (v *visit) anyValid(scope string, passes []string) (time.Time, bool) {
	// A sibling app can plant cookies, so the first need not be the real one.
	for _, pass := range passes[:min(len(passes), 8)] {
		if expires, ok := checkPass(v.g.passKey, scope, pass); ok {
			return expires, true
		}
	}
	return time.Time{}, false
}

func (v *visit) takeLinks() (passes []string) {
	path, query, _ := strings.Cut(v.target, "?")
	if !strings.Contains(query, shareParam) {
		return nil
	}
	if query, passes = cutPairs(query, "&", shareParam); query != "" {
		path += "?" + query
	}
	v.target = path
	return passes
}

func (v *visit) takeCookies() []string {
	lines := v.r.Header["Cookie"]
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, plainCookie) }) {
		return nil
	}
	rest, secure := cutPairs(strings.Join(lines, "; "), ";", secureCookie)
	rest, plain := cutPairs(rest, ";", plainCookie)
	if v.r.Header.Set("Cookie", rest); rest == "" {
		v.r.Header.Del("Cookie")
	}
	return append(secure, plain...)
}

// setCookie names no domain, so the browser sends the cookie to this host alone.
func (v *visit) setCookie(expires time.Time) {
	cookie := &http.Cookie{
		Name: plainCookie, Value: signPass(v.g.passKey, cookieScope(v.rec), expires),
		Path: "/", Expires: expires, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	}
	if v.from.secure {
		cookie.Name, cookie.Secure = secureCookie, true
	}
	http.SetCookie(v.w, cookie)
	v.w.Header().Set("Cache-Control", "no-store")
}

// redirect cannot lead to another host, whatever the target.
func (v *visit) redirect(target string) {
	if !strings.HasPrefix(target, "/") {
		target = "/"
	}
	v.w.Header().Set("Location", v.from.scheme()+"://"+v.r.Host+target)
	v.writeHeader(http.StatusSeeOther)
}

func (v *visit) login() {
	_ = http.NewResponseController(v.w).SetReadDeadline(time.Now().Add(v.g.cfg.Limits.Header))
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxRequestHeader)
	if v.r.ParseForm() != nil {
		v.show(pageBadRequest)
		return
	}
	next := v.r.PostForm.Get("next")
	if err := v.g.passwords.guess(v.r.Context(), v.rec, v.from.client, v.r.PostForm.Get("password")); err != nil {
		v.askForPassword(next, err)
		return
	}
	v.setCookie(time.Now().Add(sessionLength))
	v.redirect(next)
}

func (v *visit) askForPassword(next string, refusal error) {
	p := pagePassword
	p.Next = next
	switch {
	case errors.Is(refusal, errTooManyGuesses):
		p.Status, p.RetryAfter, p.Problem = http.StatusTooManyRequests, int(guessEvery.Seconds()), "Too many wrong passwords. Wait a moment, then try again."
	case refusal != nil:
		p.Problem = "That is not the password."
	}
	if !wantsPage(v.r) { // a browser would cover the page with a dialog of its own
		v.w.Header().Set("WWW-Authenticate", `Basic realm="`+v.rec.Name+`", charset="UTF-8"`)
	}
	v.show(p)
}
