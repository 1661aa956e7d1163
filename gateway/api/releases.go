package api

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/deploy/source"
	"torpor/gateway/api/client"
)

func (s *Server) missingBlobs(c echo.Context) error {
	scope := param(c, "scope")
	if err := checkScope(c, scope); err != nil {
		return err
	}
	req, err := decode[client.Digests](c)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(req.Digests, func(d string) bool { return !source.IsDigest(d) }) {
		return invalid(errors.New("a digest is not a SHA256 in lower-case hex"))
	}
	return s.atHome(c, cmp.Or(c.QueryParam("app"), scope), scope, func(c echo.Context) error {
		return c.JSON(http.StatusOK, client.Digests{Digests: orEmpty(s.Deployer.Missing(scope, req.Digests)), Node: s.Info.Node})
	})
}

func (s *Server) receiveBlobs(c echo.Context) error {
	scope := param(c, "scope")
	if err := checkScope(c, scope); err != nil {
		return err
	}
	return s.atNode(c, c.QueryParam("node"), func(c echo.Context) error {
		if err := s.Deployer.Receive(ctxOf(c), scope, c.Request().Body); err != nil {
			return err
		}
		return c.NoContent(http.StatusNoContent)
	})
}

func (s *Server) deploy(c echo.Context) error {
	req, err := decode[source.Request](c)
	if err != nil {
		return err
	}
	if err := checkScope(c, req.Scope()); err != nil {
		return err
	}
	if limit(c) != "" {
		if rec := s.Catalog.ByName(req.AppName()); req.Preview == "" || len(req.Allow) > 0 || rec != nil && !visible(c, rec) {
			return forbidden(c)
		}
	}
	return s.atHome(c, req.AppName(), req.Scope(), func(c echo.Context) error { return s.deployHere(c, req) })
}

func (s *Server) deployHere(c echo.Context, req source.Request) error {
	return stream(c, func(progress io.Writer) (client.App, error) {
		rec, err := s.Deployer.Deploy(ctxOf(c), req, progress)
		if err != nil {
			return client.App{}, err
		}
		deployed := s.latest(rec)
		// Where a password or single sign-on guards the preview, a link would get around it.
		if rec.Preview != nil && accessMode(rec.Access) == client.Private {
			deployed.Link = s.link(rec, min(time.Duration(rec.Preview.TTL), maxLinkLife)).URL
		}
		return deployed, nil
	})
}

func (s *Server) releases(c echo.Context, rec *app.Record) error {
	releases := make([]client.Release, len(rec.History))
	for i, note := range rec.History {
		releases[i] = client.Release{ReleaseNote: note, Live: note.Number == rec.Release.Number}
	}
	return c.JSON(http.StatusOK, releases)
}

func (s *Server) rollback(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Rollback](c)
	if err != nil {
		return err
	}
	return stream(c, func(progress io.Writer) (client.App, error) {
		err := s.Deployer.Rollback(ctxOf(c), rec.ID, req.Generation, progress)
		return s.latest(rec), err
	})
}

func (s *Server) envNames(c echo.Context, rec *app.Record) error {
	q, err := query[struct {
		Previews bool `query:"previews"`
	}](c)
	if err != nil {
		return err
	}
	names, err := s.Deployer.EnvNames(rec.ID, q.Previews)
	return replyList(c, names, err)
}

func (s *Server) changeEnv(c echo.Context, rec *app.Record) error {
	req, err := decode[client.EnvChange](c)
	if err != nil {
		return err
	}
	return stream(c, func(progress io.Writer) (client.App, error) {
		err := s.Deployer.SetEnv(ctxOf(c), rec.ID, req.Set, req.Unset, req.Previews, progress)
		return s.latest(rec), err
	})
}
