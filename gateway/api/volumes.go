package api

import (
	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/api/client"
)

func (s *Server) volumes(c echo.Context, rec *app.Record) error {
	volumes, err := s.Manager.Volumes(ctxOf(c), rec.ID)
	return replyList(c, volumes, err)
}

func (s *Server) replyVolumes(c echo.Context, rec *app.Record, err error) error {
	if err != nil {
		return err
	}
	return s.volumes(c, rec)
}

func (s *Server) growVolume(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Resize](c)
	if err != nil {
		return err
	}
	return s.replyVolumes(c, rec, s.Manager.GrowVolume(ctxOf(c), rec.ID, param(c, "volume"), app.Size(req.SizeBytes)))
}

func (s *Server) exportVolume(c echo.Context, rec *app.Record) error {
	c.Response().Header().Set(echo.HeaderContentType, "application/x-tar")
	return s.Manager.ExportVolume(ctxOf(c), rec.ID, param(c, "volume"), c.Response())
}

func (s *Server) importVolume(c echo.Context, rec *app.Record) error {
	return s.replyVolumes(c, rec, s.Manager.ImportVolume(ctxOf(c), rec.ID, param(c, "volume"), c.Request().Body))
}

func (s *Server) removeVolume(c echo.Context, rec *app.Record) error {
	return s.replyVolumes(c, rec, s.Manager.RemoveVolume(ctxOf(c), rec.ID, param(c, "volume")))
}
