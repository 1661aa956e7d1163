package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/api/client"
)

// latest returns the app as it is after a call that changed it.
func (s *Server) latest(rec *app.Record) client.App {
	return s.describeApp(cmp.Or(s.Catalog.ByID(rec.ID), rec))
}

func (s *Server) replyApp(c echo.Context, rec *app.Record, err error) error {
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, s.latest(rec))
}

func (s *Server) status(c echo.Context, rec *app.Record) error { return s.replyApp(c, rec, nil) }

func (s *Server) create(c echo.Context) error {
	req, err := decode[client.Create](c)
	if err != nil {
		return err
	}
	return s.atHome(c, "", req.From, func(c echo.Context) error {
		rec, err := s.Deployer.Create(ctxOf(c), req.Name, req.From)
		return s.replyApp(c, rec, err)
	})
}

func (s *Server) fork(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Named](c)
	if err != nil {
		return err
	}
	if err := app.CheckName(req.Name); err != nil {
		return invalid(err)
	}
	child, err := s.Manager.Fork(ctxOf(c), rec.ID, req.Name)
	return s.replyApp(c, child, err)
}

func (s *Server) remove(c echo.Context, rec *app.Record) error {
	return s.replyApp(c, rec, s.Manager.Remove(ctxOf(c), rec.ID))
}

func (s *Server) undelete(c echo.Context) error {
	req, err := decode[client.Named](c)
	if err != nil {
		return err
	}
	name := param(c, "app")
	s.catchUp(ctxOf(c))
	last := new(app.Record)
	for _, rec := range s.Catalog.All() {
		if rec.Name == name && rec.Removed.After(last.Removed) {
			last = rec
		}
	}
	if last.ID == "" {
		return app.Mark(app.ErrNotFound, fmt.Errorf("no removed app is named %q: `torpor list --removed` shows them", name))
	}
	name = cmp.Or(req.Name, name)
	if err := app.CheckName(name); err != nil {
		return invalid(err)
	}
	if s.Catalog.ByName(name) != nil {
		return app.Mark(app.ErrExists, fmt.Errorf("another app is named %q now: give this one a new name with --as", name))
	}
	return s.atOwner(c, last, func(c echo.Context, rec *app.Record) error {
		return s.replyApp(c, rec, s.Manager.Undelete(ctxOf(c), rec.ID, name))
	})
}

func (s *Server) wake(c echo.Context, rec *app.Record) error {
	_, err := s.Manager.Wake(ctxOf(c), rec.ID)
	return s.replyApp(c, rec, err)
}

func (s *Server) sleep(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Sleep](c)
	if err != nil {
		return err
	}
	to := cmp.Or(req.To, app.Hibernated)
	if to != app.Paused && to != app.Hibernated && to != app.Archived {
		return invalid(fmt.Errorf("an app cannot sleep as %q: choose paused, hibernated or archived", to))
	}
	return s.replyApp(c, rec, s.Manager.Sleep(ctxOf(c), rec.ID, to))
}

func (s *Server) restart(c echo.Context, rec *app.Record) error {
	return s.replyApp(c, rec, s.Manager.Restart(ctxOf(c), rec.ID))
}

func (s *Server) events(c echo.Context, rec *app.Record) error {
	events, err := s.Catalog.Events(ctxOf(c), rec.ID)
	return replyList(c, events, err)
}

func (s *Server) logs(c echo.Context, rec *app.Record) error {
	q, err := query[struct {
		Tail   int  `query:"tail"`
		Follow bool `query:"follow"`
	}](c)
	if err != nil {
		return err
	} else if q.Tail < 0 {
		return invalid(errors.New("tail cannot be negative"))
	}
	ctx, cancel := s.interruptible(c)
	defer cancel()
	c.Response().Header().Set(echo.HeaderContentType, echo.MIMETextPlainCharsetUTF8)
	if q.Follow {
		c.Response().WriteHeader(http.StatusOK)
		c.Response().Flush()
	}
	err = s.Manager.Logs(ctx, rec.ID, q.Tail, q.Follow, flusher{c.Response()})
	if q.Follow && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

func (s *Server) checkpoint(c echo.Context, rec *app.Record) error {
	checkpoint, err := s.Manager.Checkpoint(ctxOf(c), rec.ID)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, checkpoint)
}

func (s *Server) checkpoints(c echo.Context, rec *app.Record) error {
	checkpoints, err := s.Manager.Checkpoints(ctxOf(c), rec.ID)
	return replyList(c, checkpoints, err)
}

func (s *Server) deleteCheckpoint(c echo.Context, rec *app.Record) error {
	if err := s.Manager.DeleteCheckpoint(ctxOf(c), rec.ID, param(c, "id")); err != nil {
		return err
	}
	return s.checkpoints(c, rec)
}

func (s *Server) restore(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Restore](c)
	if err != nil {
		return err
	} else if req.Checkpoint == "" {
		return invalid(fmt.Errorf("name a checkpoint: `torpor checkpoints %s` shows them", rec.Name))
	}
	if s.Cluster != nil {
		return s.replyApp(c, rec, s.Cluster.Restore(ctxOf(c), rec, req.Checkpoint))
	}
	return s.replyApp(c, rec, s.Manager.Restore(ctxOf(c), rec.ID, req.Checkpoint))
}
