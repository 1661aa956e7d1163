//go:build bench

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/mirrortest"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

// TestRealApps deploys the examples as they are: their build VMs install the packages and compile.
func TestRealApps(t *testing.T) {
	fromMirror := mirrortest.Start(t)
	server := torportest.Start(t)
	table := "| app | first deploy | cold boot | wake from hibernated | wake from paused | awake |\n|---|--:|--:|--:|--:|--:|\n"
	for _, c := range []struct {
		name, title string
		use         func(*testing.T, *torportest.Server, string)
	}{
		{"django", "Django, SQLite on a volume", countThroughASleep},
		{"nextjs", "Next.js, PostgreSQL as a service", countThroughASleep},
		{"vite", "Vite dev server", reloadThroughASleep},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := server.In(t)
			start := time.Now()
			s.DeployPatiently(c.name, filepath.Join("../examples", c.name), fromMirror...)
			deployed := time.Since(start)
			c.use(t, s, c.name)
			table += fmt.Sprintf("| %s | %.0f s | %s |\n", c.title, deployed.Seconds(), timeStarts(t, s, c.name))
			s.Run("sleep", c.name)
		})
	}
	info, err := server.Client().Info(t.Context())
	check.OK(t, err)
	fmt.Printf("\nTime to the whole page at /, on %s (%s). A cold boot is timed once; the others are medians of %d.\n\n%s\n", info.VMM, info.Accel, timedRounds, table)
}

func submatch(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("there is no %s in %.2000q", pattern, text)
	}
	return match[1]
}

// countThroughASleep needs the table that the app's migration made.
func countThroughASleep(t *testing.T, s *torportest.Server, name string) {
	count := func(res torportest.Response) int {
		n, err := strconv.Atoi(submatch(t, `count: (\d+)`, res.Body))
		check.OK(t, err)
		return n
	}
	first := count(s.Get(name, "/"))
	s.Run("sleep", name)
	res := s.Get(name, "/")
	check.Equal(t, "Torpor-Wake", res.Wake(), "hibernated")
	check.Equal(t, "the count after a sleep", count(res), first+1)
}

func reloadThroughASleep(t *testing.T, s *torportest.Server, name string) {
	token := submatch(t, `wsToken = "([^"]+)"`, s.Get(name, "/@vite/client").Body)
	s.Get(name, "/main.js")
	s.Get(name, "/message.js")
	reload(t, s, name, token)
	s.Run("sleep", name)
	check.Equal(t, "Torpor-Wake", reload(t, s, name, token), "hibernated")
}

// reload does what an open page does when a file is edited, and returns what its WebSocket woke the app from.
func reload(t *testing.T, s *torportest.Server, name, token string) string {
	t.Helper()
	conn, res, err := websocket.Dial(t.Context(), s.URL(name, "/?token="+token), &websocket.DialOptions{ //nolint:bodyclose // conn owns it
		HTTPClient: s.HTTP(), Subprotocols: []string{"vite-hmr"}, HTTPHeader: http.Header{"Origin": {s.URL(name, "")}},
	})
	check.OK(t, err)
	defer func() { _ = conn.CloseNow() }()
	defer time.AfterFunc(3*time.Minute, func() { _ = conn.CloseNow() }).Stop()
	text := fmt.Sprint("edited at ", time.Now().UnixNano())
	s.Run("exec", name, "--", "sed", "-i", `s/".*"/"`+text+`"/`, "message.js")
	for message := []byte(nil); !strings.Contains(string(message), `"acceptedPath":"/message.js"`); {
		_, message, err = conn.Read(t.Context())
		check.OK(t, err)
	}
	testenv.Eventually(t, "the module has the edit", func() bool { return strings.Contains(s.Get(name, "/message.js").Body, text) })
	return res.Header.Get("Torpor-Wake")
}

const timedRounds = 5

// timeStarts returns a row's cells. A cold boot follows a clean shutdown, which is not timed.
func timeStarts(t *testing.T, s *torportest.Server, name string) string {
	t.Helper()
	page := func(from string) float64 {
		start := time.Now()
		check.Equal(t, "Torpor-Wake", s.Get(name, "/").Wake(), from)
		return app.Milliseconds(time.Since(start))
	}
	s.Run("restart", name)
	cold := page("")
	events := torportest.JSON[[]app.Event](s, "events", name)
	for _, e := range slices.Backward(events) {
		if e.Wake != nil {
			check.Equal(t, "the restart's wake", e.Wake.From, app.FromBoot)
			for _, stage := range e.Wake.Stages {
				cold += stage.MS
			}
			break
		}
	}
	cells := []string{fmt.Sprintf("%.0f ms", cold)}
	for _, from := range []string{"hibernated", "paused", ""} {
		var times []float64
		for range timedRounds {
			if from != "" {
				s.Run("sleep", name, "--to", from)
			}
			times = append(times, page(from))
		}
		slices.Sort(times)
		cells = append(cells, fmt.Sprintf("%.0f ms", times[timedRounds/2]))
	}
	return strings.Join(cells, " | ")
}
