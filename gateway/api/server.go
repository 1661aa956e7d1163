// Package api serves Torpor's REST API: on the unix socket to root, and remotely by token.
package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"syscall"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/cluster"
	"torpor/deploy"
	"torpor/gateway/api/client"
	"torpor/hibernate"
	"torpor/seeds"
	"torpor/state"
)

// Config holds what the API works on.
type Config struct {
	Info     client.Info
	Catalog  *state.Catalog
	Manager  *hibernate.Manager
	Deployer *deploy.Deployer
	Cluster  *cluster.Node // nil for a single server
	Store    *seeds.Store
	Key      app.Key
	Metrics  http.Handler
	Log      *slog.Logger
}

// Server is the API.
type Server struct {
	Config
	open      context.Context // ends the calls that would go on for ever
	interrupt context.CancelFunc
}

// New makes the API.
func New(cfg Config) *Server {
	s := &Server{Config: cfg}
	s.open, s.interrupt = context.WithCancel(context.Background())
	return s
}

// Local is the handler for the unix socket, which asks for no token.
func (s *Server) Local() http.Handler { return s.handler() }

// Remote is the handler for torpor.DOMAIN. It takes a token from the Authorization header only,
// sets no cookie and allows no other origin, so a page has no authority that it could borrow.
func (s *Server) Remote() http.Handler { return s.handler(s.authenticate) }

// Interrupt ends the calls that have no end of their own: execs, and logs that are followed.
func (s *Server) Interrupt() { s.interrupt() }

func (s *Server) handler(guards ...echo.MiddlewareFunc) http.Handler {
	e := echo.New()
	e.HTTPErrorHandler = s.fail
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			header := c.Response().Header()
			header.Set("Cache-Control", "no-store")
			header.Set("X-Content-Type-Options", "nosniff")
			header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
			header.Set("Cross-Origin-Resource-Policy", "same-origin")
			return next(c)
		}
	})
	e.Use(guards...)
	for _, r := range s.routes() {
		e.Add(r.method, r.path, r.handle, r.audience.admit, bound(r.bodyLimit))
	}
	return e
}

// interruptible returns the call's context, which also ends at Interrupt.
func (s *Server) interruptible(c echo.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctxOf(c))
	stop := context.AfterFunc(s.open, cancel)
	return ctx, func() { stop(); cancel() }
}

func (s *Server) fail(err error, c echo.Context) {
	req := c.Request()
	failure, status := describe(err)
	if routing, ok := errors.AsType[*echo.HTTPError](err); ok {
		status = routing.Code
		failure = &client.Error{Kind: "not_found", Message: fmt.Sprintf("the API has no %s %s: see /v1/openapi.yaml", req.Method, req.URL.Path)}
	}
	if status == http.StatusInternalServerError && req.Context().Err() == nil {
		s.Log.Warn("an API call failed", "method", req.Method, "path", req.URL.Path, "error", err)
	}
	if c.Response().Committed {
		panic(http.ErrAbortHandler) // so that half an answer does not look whole
	}
	c.Response().Header().Del(echo.HeaderContentType)
	_ = c.JSON(status, client.Frame[struct{}]{Error: failure}) // the caller has gone
}

func describe(err error) (*client.Error, int) {
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = app.Mark(client.ErrTooLarge, fmt.Errorf("the request is larger than this call's limit of %s", app.Size(large.Limit)))
	} else if errors.Is(err, syscall.ENOSPC) && !errors.Is(err, app.ErrNoRoom) {
		err = app.Mark(app.ErrNoRoom, fmt.Errorf("the data disk is full: free some of it: %w", err))
	} else if errors.Is(err, state.ErrUnavailable) {
		err = app.Mark(client.ErrUnavailable, err)
	}
	return client.Describe(err)
}

func ctxOf(c echo.Context) context.Context { return c.Request().Context() }

// param returns a part of the path. Echo leaves it escaped if the path has unusual escapes.
func param(c echo.Context, name string) string {
	if plain, err := url.PathUnescape(c.Param(name)); err == nil && c.Request().URL.RawPath != "" {
		return plain
	}
	return c.Param(name)
}

func invalid(err error) error { return app.Mark(app.ErrInvalid, err) }
