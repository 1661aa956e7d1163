package gateway

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"torpor/app"
)

const (
	shareParam = "torpor_share"
	passFormat = "1"
)

// A pass is FORMAT.EXPIRY.SIGNATURE, and admits its bearer to one app until then. Its scope is
// what it is signed over, so a change to anything in the scope revokes it.

func passKey(key app.Key) app.Key { return key.Derive("access") }

func linkScope(rec *app.Record) string { return fmt.Sprintf("link %s %d", rec.ID, rec.Access.Epoch) }

func cookieScope(rec *app.Record) string {
	return fmt.Sprintf("cookie %s %d %s", rec.ID, rec.Access.Epoch, rec.Access.PasswordHash)
}

func signPass(key app.Key, scope string, expires time.Time) string {
	claim := passFormat + "." + strconv.FormatInt(expires.Unix(), 10)
	mac := hmac.New(sha256.New, key[:])
	mac.Write([]byte(claim + " " + scope))
	return claim + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func checkPass(key app.Key, scope, pass string) (expires time.Time, ok bool) {
	text, _, _ := strings.Cut(strings.TrimPrefix(pass, passFormat+"."), ".")
	seconds, err := strconv.ParseInt(text, 10, 64)
	expires = time.Unix(seconds, 0)
	return expires, err == nil && time.Now().Before(expires) && hmac.Equal([]byte(pass), []byte(signPass(key, scope, expires)))
}

// ShareLink returns url, which is the app's, with a pass that admits anyone until it expires
// or the app's Access.Epoch is raised.
func ShareLink(key app.Key, rec *app.Record, url string, expires time.Time) string {
	url, fragment, hasFragment := strings.Cut(url, "#")
	switch {
	case strings.Contains(url, "?"):
		url += "&"
	case strings.Count(url, "/") == 2:
		url += "/?"
	default:
		url += "?"
	}
	url += shareParam + "=" + signPass(passKey(key), linkScope(rec), expires)
	if hasFragment {
		url += "#" + fragment
	}
	return url
}

// cutPairs takes the NAME=VALUE pairs with a given name out of a query or a Cookie header, and
// leaves the others byte for byte.
func cutPairs(list, separator, name string) (rest string, values []string) {
	var kept []string
	for pair := range strings.SplitSeq(list, separator) {
		if value, ok := strings.CutPrefix(strings.TrimLeft(pair, " "), name+"="); ok {
			values = append(values, value)
		} else {
			kept = append(kept, pair)
		}
	}
	return strings.TrimLeft(strings.Join(kept, separator), " "), values
}
