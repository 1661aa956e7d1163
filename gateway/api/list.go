package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/api/client"
)

var states = []app.State{app.Running, app.Paused, app.Hibernated, app.Archived, app.Failed}

func (s *Server) describeApp(rec *app.Record) client.App {
	return client.App{Status: s.statusOf(rec), Removed: rec.Removed}
}

func (s *Server) list(c echo.Context) error {
	f, err := query[client.Filter](c)
	switch {
	case err != nil:
		return err
	case f.Offset < 0 || f.Limit < 0:
		return invalid(errors.New("offset and limit cannot be negative"))
	case f.State != "" && !slices.Contains(states, f.State):
		return invalid(fmt.Errorf("%q is not a state: they are %v", f.State, states))
	}
	part, statusOf := strings.ToLower(f.Name), s.survey(c)
	records := slices.DeleteFunc(s.Catalog.All(), func(rec *app.Record) bool {
		return !visible(c, rec) || rec.Removed.IsZero() == f.Removed || !strings.Contains(rec.Name, part) ||
			f.PreviewOf != "" && (rec.Preview == nil || rec.Preview.Of != f.PreviewOf) ||
			f.State != "" && statusOf(rec).State != f.State
	})
	slices.SortFunc(records, func(a, b *app.Record) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), a.Removed.Compare(b.Removed))
	})
	total := len(records)
	records = records[min(f.Offset, total):]
	records = records[:min(cmp.Or(f.Limit, total), len(records))]
	page := client.Page{Apps: make([]client.App, len(records)), Total: total}
	for i, rec := range records {
		page.Apps[i] = client.App{Status: statusOf(rec), Removed: rec.Removed}
	}
	return c.JSON(http.StatusOK, page)
}

func (s *Server) totals(c echo.Context) error {
	t, statusOf := client.Totals{States: map[app.State]int{}}, s.survey(c)
	for _, node := range s.liveNodes(ctxOf(c)) {
		t.MemoryBudgetBytes += int64(node.MemoryBudget)
		t.MemoryUsedBytes += int64(node.MemoryBudget - node.MemoryFree)
	}
	for _, rec := range s.Catalog.All() {
		if !rec.Removed.IsZero() {
			continue
		}
		status, cfg := statusOf(rec), &rec.Release.Config
		t.Apps++
		t.States[status.State]++
		if status.State == app.Hibernated || status.State == app.Archived {
			t.MemorySavedBytes += int64(cfg.Memory)
		}
		full := cfg.Memory + cfg.Disk*app.Size(len(cfg.RootFiles()))
		for _, volume := range cfg.AllVolumes() {
			full += volume.Size
		}
		t.DiskUsedBytes += status.DiskBytes
		t.DiskSavedBytes += max(0, int64(full)-status.DiskBytes)
	}
	return c.JSON(http.StatusOK, t)
}
