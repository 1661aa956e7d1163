package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"path"
	"strconv"

	"github.com/labstack/echo/v4"

	"torpor/app"
)

// What one node tells another about a call that it passes on.
const (
	limitHeader = "Torpor-Previews-Of"
	hopsHeader  = "Torpor-Hops"
)

// maxHops ends a call that nodes pass back and forth, as they might while Redis is down.
const maxHops = 3

// Peer is the handler for the other nodes, which have checked the caller's token.
func (s *Server) Peer() http.Handler {
	return s.handler(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			header := c.Request().Header
			passed, err := strconv.Atoi(header.Get(hopsHeader))
			if err != nil || passed > maxHops {
				return app.Mark(app.ErrAway, errors.New("the nodes disagree on where the app is: check that they all reach Redis"))
			}
			c.Set(hopsHeader, passed)
			c.Set(limitKey, header.Get(limitHeader))
			return next(c)
		}
	})
}

func hops(c echo.Context) int {
	passed, _ := c.Get(hopsHeader).(int)
	return passed
}

func onward(ctx context.Context, c echo.Context) *http.Request {
	req := c.Request().Clone(ctx)
	req.Header.Del(echo.HeaderAuthorization)
	req.Header.Set(limitHeader, limit(c))
	req.Header.Set(hopsHeader, strconv.Itoa(hops(c)+1))
	return req
}

// catchUp lets a call see what an earlier one did on another node.
func (s *Server) catchUp(ctx context.Context) {
	if s.Cluster != nil {
		s.Cluster.CatchUp(ctx)
	}
}

// atOwner has an app's node carry out a call. If that is dead and the app cannot move, this one
// does what it can: the record, the events and the store are everyone's.
func (s *Server) atOwner(c echo.Context, rec *app.Record, handle func(echo.Context, *app.Record) error) error {
	if s.Cluster == nil {
		return handle(c, rec)
	}
	ctx, call := ctxOf(c), path.Base(c.Path())
	if call == "exec" || call == "logs" {
		var cancel context.CancelFunc
		ctx, cancel = s.interruptible(c)
		defer cancel()
	}
	// Looking moves no app, and a restore checks what it was asked for first.
	takeOver := c.Request().Method != http.MethodGet && call != "restore"
	forwarded, away := s.Cluster.Forward(c.Response(), onward(ctx, c), rec.ID, takeOver)
	if forwarded || away != nil && (!errors.Is(away, app.ErrAway) || needsOwner[call]) {
		return away
	}
	err := handle(c, cmp.Or(s.Catalog.ByID(rec.ID), rec))
	if away != nil && errors.Is(err, app.ErrMoved) {
		return away
	}
	return err
}

// needsOwner lists the calls that would do work, or answer, before they found the app missing.
var needsOwner = map[string]bool{"missing": true, "deploys": true, "rollback": true, "exec": true, "logs": true}

// atNode has a node carry out a call; no name is this one.
func (s *Server) atNode(c echo.Context, node string, handle echo.HandlerFunc) error {
	if s.Cluster == nil || node == "" || node == s.Info.Node {
		return handle(c)
	}
	return s.Cluster.ForwardTo(c.Response(), onward(ctxOf(c), c), node)
}

// atHome has a call carried out where the app of a name is, or where it is to be made: on the
// node that an earlier call was told of, or else near the app that it comes from.
func (s *Server) atHome(c echo.Context, name, from string, handle echo.HandlerFunc) error {
	if s.Cluster == nil {
		return handle(c)
	}
	s.catchUp(ctxOf(c))
	if rec := s.Catalog.ByName(name); rec != nil && visible(c, rec) {
		return s.atOwner(c, rec, func(c echo.Context, _ *app.Record) error { return handle(c) })
	}
	node := c.QueryParam("node")
	if node == "" && hops(c) == 0 {
		var err error
		if node, err = s.Cluster.Place(ctxOf(c), s.Catalog.ByName(from)); err != nil {
			return err
		}
	}
	return s.atNode(c, node, handle)
}

// statusOf describes an app of this node, or of a dead one.
func (s *Server) statusOf(rec *app.Record) app.Status {
	if s.Cluster == nil {
		return s.Manager.Status(rec)
	}
	return s.Cluster.Status(rec)
}

// survey returns what describes the apps of every node.
func (s *Server) survey(c echo.Context) func(*app.Record) app.Status {
	if s.Cluster == nil {
		return s.statusOf
	}
	return s.Cluster.Survey(ctxOf(c))
}
