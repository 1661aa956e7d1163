package loadtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/torportest"
)

// cancelAt ends a run when it announces a step.
type cancelAt struct {
	text   string
	cancel context.CancelFunc
}

func (c cancelAt) Write(line []byte) (int, error) {
	if strings.Contains(string(line), c.text) {
		c.cancel()
	}
	return len(line), nil
}

func TestALoadTestUsesCopiesAndRemovesThem(t *testing.T) {
	server := torportest.Start(t)
	server.Deploy("shop", torportest.Template(t, ""))
	server.Expect("shop", "/", "1")
	server.Run("access", "shop", "private")
	server.Run("sleep", "shop")
	leavesOnlyShop := func(t *testing.T) {
		t.Helper()
		if apps := torportest.JSON[[]client.App](server.In(t), "list"); len(apps) != 1 || apps[0].State != app.Hibernated {
			t.Errorf("the apps are now %+v", apps)
		}
	}

	t.Run("every scenario", func(t *testing.T) {
		chart := filepath.Join(t.TempDir(), "chart.svg")
		report := torportest.JSON[Report](server.In(t), "loadtest", "shop", "--chart", chart,
			"--wakes=1", "--apps=2", "--concurrency=2", "--rate=5", "--visits=4", "--duration=1s")
		var got []string
		day := 0
		for _, s := range report.Series {
			if s.Group == dayGroup {
				day += s.Count
			} else {
				got = append(got, fmt.Sprintf("%s: %d", s.Name, s.Count))
			}
			if s.P50 <= 0 || s.Group == wakesGroup && len(s.Stages) < 2 {
				t.Errorf("got %+v", s)
			}
		}
		want := []string{"paused: 1", "hibernated: 1", "archived: 1", "boot: 1", "one app: 2", "many apps: 2", "5 a second: 5"}
		if !slices.Equal(got, want) || day != 4 {
			t.Errorf("got %q and %d in the day, want %q and 4", got, day, want)
		}
		if svg := string(check.Get(os.ReadFile(chart))(t)); strings.Count(svg, "<circle") != len(report.Series) {
			t.Errorf("the chart is %s", svg)
		}
		leavesOnlyShop(t)
	})
	t.Run("a path that fails", func(t *testing.T) {
		server.In(t).Refuse("GET /missing answered 404", "loadtest", "shop", "--template", "--path", "/missing")
		server.In(t).Refuse(`no app named "shed"`, "loadtest", "shed")
		leavesOnlyShop(t)
	})
	t.Run("interrupted", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		o := Defaults()
		o.Source, o.Progress = Source{Name: "shop"}, cancelAt{"Timing", cancel}
		if _, err := Run(ctx, server.In(t).Client(), o); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		leavesOnlyShop(t)
	})
	server.Run("access", "shop", "public")
	server.Expect("shop", "/", "2")
}
