package gateway

import (
	"cmp"
	"io"
	"net/http"
	"strings"

	"torpor/app"
)

// answerByRule answers monitors and crawlers for the app. It does so while the app is awake too,
// or a monitor would keep it from ever falling asleep.
func (v *visit) answerByRule() bool {
	if v.r.Method != http.MethodGet && v.r.Method != http.MethodHead {
		return false
	}
	for _, rule := range v.rec.Release.Config.Answers {
		if !matches(rule, v.r) {
			continue
		}
		h := v.w.Header()
		h.Set("Content-Type", "text/plain; charset=utf-8")
		h.Set("Cache-Control", "no-store")
		h.Set("Torpor-Answer", "rule")
		v.writeHeader(cmp.Or(rule.Status, http.StatusOK))
		n, _ := io.WriteString(v.w, rule.Body)
		v.sent = int64(n)
		return true
	}
	return false
}

func matches(rule app.Answer, r *http.Request) bool {
	if prefix, wild := strings.CutSuffix(rule.Path, "*"); wild {
		if !strings.HasPrefix(r.URL.Path, prefix) {
			return false
		}
	} else if rule.Path != "" && rule.Path != r.URL.Path {
		return false
	}
	if rule.UserAgent == "" {
		return rule.Path != ""
	}
	return strings.Contains(strings.ToLower(r.UserAgent()), strings.ToLower(rule.UserAgent))
}
