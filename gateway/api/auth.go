package api

import (
	"errors"
	"fmt"
	"strings"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/api/client"
)

// audience says who may make a call.
type audience int

const (
	operators audience = iota
	// previewers also admits tokens that are limited to one app's previews. The handler must
	// keep them to those: through onApp, visible or checkScope.
	previewers
)

const limitKey = "previews of"

func (s *Server) authenticate(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		scheme, secret, _ := strings.Cut(c.Request().Header.Get(echo.HeaderAuthorization), " ")
		token := s.Catalog.Authenticate(strings.TrimSpace(secret))
		if token == nil || !strings.EqualFold(scheme, "Bearer") {
			c.Response().Header().Set(echo.HeaderWWWAuthenticate, "Bearer")
			return app.Mark(client.ErrUnauthorized, errors.New("the token is missing, wrong or revoked: run `torpor token create NAME` on the server, and set TORPOR_TOKEN"))
		}
		c.Set(limitKey, token.PreviewsOf)
		return next(c)
	}
}

// limit returns the app to whose previews the caller is limited, or "".
func limit(c echo.Context) string {
	name, _ := c.Get(limitKey).(string)
	return name
}

func forbidden(c echo.Context) error {
	return app.Mark(client.ErrForbidden, fmt.Errorf("this token can only deploy, see and remove previews of %s: use one without --previews-of", limit(c)))
}

func (a audience) admit(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if a != previewers && limit(c) != "" {
			return forbidden(c)
		}
		return next(c)
	}
}

func visible(c echo.Context, rec *app.Record) bool {
	return limit(c) == "" || rec.Preview != nil && rec.Preview.Of == limit(c)
}

// checkScope admits an upload or a deploy under the name of a main app.
func checkScope(c echo.Context, scope string) error {
	if limit(c) != "" && limit(c) != scope {
		return forbidden(c)
	}
	if err := app.CheckName(scope); err != nil {
		return invalid(err)
	}
	return nil
}

// onApp finds the app that the path names. One that the caller may not see does not exist.
func (s *Server) onApp(handle func(echo.Context, *app.Record) error) echo.HandlerFunc {
	return func(c echo.Context) error {
		name := param(c, "app")
		s.catchUp(ctxOf(c))
		rec := s.Catalog.ByName(name)
		if rec == nil || !visible(c, rec) {
			return app.NoSuchApp(name)
		}
		return s.atOwner(c, rec, handle)
	}
}
