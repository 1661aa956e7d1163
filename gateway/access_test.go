package gateway

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"torpor/app"
	"torpor/internal/check"
)

func private(rec *app.Record) { rec.Access.Private = true }

func withPassword(password string) func(*app.Record) {
	hash, _ := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	return func(rec *app.Record) { rec.Access.Private, rec.Access.PasswordHash = true, string(hash) }
}

func basic(password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+password))
}

func (r *rig) login(password, next string, headers ...string) reply {
	form := url.Values{"password": {password}, "next": {next}}.Encode()
	return r.do(http.MethodPost, "http://a.test"+loginPath, strings.NewReader(form),
		append(headers, navigate, "Content-Type: application/x-www-form-urlencoded")...)
}

func cookieOf(t *testing.T, got reply) string {
	t.Helper()
	cookies := got.Cookies()
	if len(cookies) != 1 || cookies[0].Domain != "" || !cookies[0].HttpOnly {
		t.Fatalf("want one host-only, HttpOnly cookie, got %v", cookies)
	}
	return cookies[0].Name + "=" + cookies[0].Value
}

func TestPassword_ByFormOrBasic(t *testing.T) {
	r := newRig(t, Config{})
	rec := r.add("a", mirror, withPassword("pä:ss"))
	r.add("b", mirror, func(b *app.Record) { b.Access = rec.Access })

	form := call(t, r.plain, "GET /x?\"><script> HTTP/1.1\r\nHost: a.test\r\n"+navigate+"\r\n\r\n").reply()
	check.Equal(t, "the form", form.StatusCode == http.StatusUnauthorized && strings.Contains(form.body, `type="password"`), true)
	check.Equal(t, "the target as markup", strings.Contains(form.body, "<script>"), false)
	check.Equal(t, "challenge", r.get("http://a.test/").Header.Get("WWW-Authenticate"), `Basic realm="a", charset="UTF-8"`)
	check.Equal(t, "wrong by form", r.login("no", "/").StatusCode, 401)
	check.Equal(t, "wrong by Basic", r.get("http://a.test/", basic("no")).StatusCode, 401)
	for next, want := range map[string]string{"/x?y": "/x?y", "//evil.example": "//evil.example", "@evil.example": "/", "https://evil.example": "/"} {
		check.Equal(t, next, r.login("pä:ss", next).Header.Get("Location"), "http://a.test"+want)
	}
	cookie := cookieOf(t, r.login("pä:ss", "/"))
	check.Equal(t, "the cookie at another app", r.get("http://b.test/", "Cookie: "+cookie).StatusCode, 401)
	check.Equal(t, "visits", r.waker.visits.Load(), 0)

	got := r.get("http://a.test/", "Cookie: torpor_access=planted; a=\"1\"; "+cookie+"; b=2", basic("the app's own"))
	check.Equal(t, "cookies", got.Header.Get("Saw-Cookie"), `a="1"; b=2`)
	check.Equal(t, "the app's own credentials", "Authorization: "+got.Header.Get("Saw-Authorization"), basic("the app's own"))
	for _, headers := range [][]string{{basic("pä:ss")}, {basic("pä:ss"), "Cookie: " + cookie}} {
		got = r.get("http://a.test/", headers...)
		check.Equal(t, "status", got.StatusCode, 200)
		check.Equal(t, "Torpor's credentials", got.Header.Get("Saw-Authorization")+got.Header.Get("Saw-Cookie"), "")
	}

	r.update(rec, withPassword("new"))
	check.Equal(t, "the old cookie", r.get("http://a.test/", "Cookie: "+cookie).StatusCode, 401)
	check.Equal(t, "the old password", r.get("http://a.test/", basic("pä:ss")).StatusCode, 401)
}

func TestPassword_GuessingIsLimited(t *testing.T) {
	r := newRig(t, Config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}})
	r.add("a", mirror, withPassword("right"))
	from := func(format string, n int) string { return "X-Forwarded-For: " + fmt.Sprintf(format, n) }
	guessUntilRefused := func(address string) (n int) {
		for n < 1000 && r.get("http://a.test/", basic(fmt.Sprint(n)), from(address, n)).StatusCode == http.StatusUnauthorized {
			n++
		}
		return n
	}
	for range 3 * guessBurst {
		check.Equal(t, "the right password costs nothing", r.get("http://a.test/", basic("right"), from("2001:db8::%d", 1)).StatusCode, 200)
	}
	if n := guessUntilRefused("2001:db8::%d"); n < guessBurst || n > 2*guessBurst {
		t.Errorf("one network had %d guesses", n)
	}
	check.Equal(t, "the right password, past the limit", r.login("right", "/", from("2001:db8::%d", 1)).StatusCode, 429)
	check.Equal(t, "someone else", r.login("right", "/", from("192.0.2.%d", 1)).StatusCode, 303)
	if n := guessUntilRefused("2001:db8:1:%d::1"); n > 2*appGuessBurst {
		t.Errorf("many networks had %d guesses", n)
	}
}

func TestHashPassword_RefusesWhatBcryptWouldCut(t *testing.T) {
	hash, err := HashPassword("secret")
	check.OK(t, err)
	check.OK(t, newPasswords().compare(t.Context(), hash, "secret", nil))
	for _, bad := range []string{"", strings.Repeat("x", 73)} {
		_, err = HashPassword(bad)
		check.Equal(t, "invalid", errors.Is(err, app.ErrInvalid), true)
	}
}

func TestShareLink_AdmitsUntilItExpiresOrIsRevoked(t *testing.T) {
	key := app.Key{1}
	r := newRig(t, Config{Key: key})
	rec, other := r.add("a", mirror, private), r.add("b", mirror, private)
	soon := time.Now().Add(time.Hour)
	link := ShareLink(key, rec, "http://a.test/p?x=%zz;y", soon)
	for what, url := range map[string]string{
		"no link":       "http://a.test/",
		"expired":       ShareLink(key, rec, "http://a.test", time.Now().Add(-time.Second)),
		"another app's": ShareLink(key, other, "http://a.test", soon),
		"another key":   ShareLink(app.Key{2}, rec, "http://a.test", soon),
		"extended":      strings.Replace(link, "share=1.", "share=1.9", 1),
	} {
		check.Equal(t, what, r.get(url).StatusCode, 403)
	}
	opened := r.get(link, navigate)
	check.Equal(t, "redirect", opened.Header.Get("Location"), "http://a.test/p?x=%zz;y")
	cookie := "Cookie: " + cookieOf(t, opened)
	check.Equal(t, "the cookie's end", opened.Cookies()[0].Expires.Unix(), soon.Unix())
	check.Equal(t, "visits", r.waker.visits.Load(), 0)
	check.Equal(t, "with the cookie", r.get("http://a.test/q", cookie).body, "/q")
	check.Equal(t, "with the link alone", r.get(link).body, "/p?x=%zz;y")

	r.update(rec, func(rec *app.Record) { rec.Access.Epoch++ })
	check.Equal(t, "revoked", r.get(link, cookie).StatusCode, 403)
	r.update(rec, func(rec *app.Record) { rec.Access = app.Access{} })
	public := r.get(link, cookie)
	check.Equal(t, "once public", public.body+public.Header.Get("Saw-Cookie"), "/p?x=%zz;y")
}

func TestShareLink_MadeEarlierStillOpens(t *testing.T) {
	saved, err := os.ReadFile("testdata/share-link-v1.txt")
	check.OK(t, err)
	r := newRig(t, Config{Key: app.Key{1}})
	r.add("a", mirror, private, func(rec *app.Record) { rec.ID = "fixture" })
	check.Equal(t, "status", r.get(strings.TrimSpace(string(saved))).StatusCode, 200)
}

func TestForwardAuth_DecidesBeforeAnyWake(t *testing.T) {
	sso := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Cookie") != "sso=yes" {
			http.Redirect(w, req, "/in?to="+req.Header.Get("X-Forwarded-Method")+req.Header.Get("X-Forwarded-Host")+req.Header.Get("X-Forwarded-Uri"), http.StatusFound)
			return
		}
		w.Header().Set("Remote-User", "user-1")
	}))
	defer sso.Close()
	r := newRig(t, Config{})
	r.add("a", func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		fmt.Fprint(w, req.Header["Remote-User"], req.Header["Remote-Groups"], req.Header["Remote_user"], string(body))
	}, func(rec *app.Record) { rec.Access = app.Access{Private: true, ForwardAuth: sso.URL} })

	check.Equal(t, "a stranger", r.get("http://a.test/p").Header.Get("Location"), "/in?to=GETa.test/p")
	check.Equal(t, "visits", r.waker.visits.Load(), 0)
	got := r.do(http.MethodPost, "http://a.test/", strings.NewReader("body"),
		"Cookie: sso=yes", "Remote-User: root", "Remote_User: root", "Remote-Groups: admin", "Connection: Remote-User")
	check.Equal(t, "identity", got.body, "[user-1] [] []body")
	sso.Close()
	check.Equal(t, "with the service down", r.get("http://a.test/", "Cookie: sso=yes").StatusCode, 502)
	check.Equal(t, "visits", r.waker.visits.Load(), 1)
}

func FuzzCutPairs(f *testing.F) {
	f.Add("a=1&torpor_share=x&&b")
	f.Add(" torpor_share=&torpor_share")
	f.Fuzz(func(t *testing.T, query string) {
		rest, _ := cutPairs(query+"&torpor_share=x", "&", shareParam)
		if _, left := cutPairs(rest, "&", shareParam); len(left) > 0 || len(rest) > len(query) {
			t.Fatalf("%q left %q", query, rest)
		}
		if !strings.Contains(query, shareParam) && rest != strings.TrimLeft(query, " ") {
			t.Fatalf("%q became %q", query, rest)
		}
	})
}

func FuzzCheckPass(f *testing.F) {
	genuine := signPass(app.Key{}, "scope", time.Unix(1<<33, 0))
	f.Add(genuine)
	f.Add(strings.Replace(genuine, "1.", "1.+", 1))
	f.Add(strings.TrimPrefix(genuine, "1."))
	f.Fuzz(func(t *testing.T, pass string) {
		_, ok := checkPass(app.Key{}, "scope", pass)
		check.Equal(t, pass, ok, pass == genuine)
	})
}
