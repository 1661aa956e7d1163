package api

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/api/client"
)

// maxItems bounds an app's domains, ports and allowed addresses, each.
const maxItems = 100

func (s *Server) settings(c echo.Context, rec *app.Record) error {
	settings := client.Settings{
		Domains: orEmpty(rec.Domains), Ports: orEmpty(rec.Ports), Allow: orEmpty(rec.Allow),
		Access: accessMode(rec.Access), ForwardAuth: rec.Access.ForwardAuth,
		CronOn: !rec.CronOff, Cron: orEmpty(rec.Release.Config.Cron),
	}
	if source := s.Catalog.ByID(rec.PreviewSource); source != nil && source.Removed.IsZero() {
		settings.PreviewSource = source.Name
	}
	return c.JSON(http.StatusOK, settings)
}

// configure changes the record and answers with its settings.
func (s *Server) configure(c echo.Context, rec *app.Record, change func(*app.Record) error) error {
	rec, err := s.Catalog.Update(ctxOf(c), rec.ID, change)
	if err != nil {
		return err
	}
	return s.settings(c, rec)
}

func addItem[T comparable](list *[]T, item T) error {
	if slices.Contains(*list, item) {
		return nil
	} else if len(*list) >= maxItems {
		return invalid(fmt.Errorf("an app can have %d of these: remove one first", maxItems))
	}
	*list = append(*list, item)
	return nil
}

func removeItem[T any](list *[]T, what string, match func(T) bool) error {
	i := slices.IndexFunc(*list, match)
	if i < 0 {
		return app.Mark(app.ErrNotFound, fmt.Errorf("the app has no %s", what))
	}
	*list = slices.Delete(*list, i, i+1)
	return nil
}

func (s *Server) setCron(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Switch](c)
	if err != nil {
		return err
	}
	return s.configure(c, rec, func(rec *app.Record) error {
		rec.CronOff = !req.On
		return nil
	})
}

func (s *Server) setPreviewSource(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Named](c)
	if err != nil {
		return err
	}
	source := new(app.Record)
	if req.Name != "" {
		if source = s.Catalog.ByName(req.Name); source == nil {
			return app.NoSuchApp(req.Name)
		}
	}
	return s.configure(c, rec, func(rec *app.Record) error {
		rec.PreviewSource = source.ID
		return nil
	})
}
