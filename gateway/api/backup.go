package api

import (
	"context"
	"errors"
	"fmt"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/backup"
)

func (s *Server) backup(c echo.Context) error {
	// A token can be revoked, and the secret key in a backup cannot.
	if c.Get(limitKey) != nil {
		return app.Mark(client.ErrForbidden, errors.New("a backup holds the secret key, which no token may have: run `torpor backup` on the server"))
	}
	if err := s.Catalog.FlushMirror(ctxOf(c)); err != nil {
		return err
	}
	c.Response().Header().Set(echo.HeaderContentType, echo.MIMEOctetStream)
	return backup.Server{Node: s.Info.Node, Key: s.Key, Store: s.Store, Save: s.saveForBackup}.Write(ctxOf(c), c.Response())
}

func (s *Server) saveForBackup(ctx context.Context, id string) error {
	rec := s.Catalog.ByID(id)
	if rec == nil || rec.Release.Generation == "" {
		return nil
	}
	switch err := s.Manager.Save(ctx, id); {
	case err == nil, errors.Is(err, app.ErrMoved), s.Catalog.ByID(id) == nil:
	case rec.Removed.IsZero():
		return fmt.Errorf("%s could not be saved, so no backup was made: %w", rec.Name, err)
	default:
		s.Log.Warn("the backup lacks the last state of a removed app", "app", rec.Name, "error", err)
	}
	return nil
}
