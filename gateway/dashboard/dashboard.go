// Package dashboard serves the web interface: static files, which do all their work through the API.
package dashboard

import (
	"embed"

	"github.com/labstack/echo/v4"
)

//go:embed index.html assets
var files embed.FS

// Apps are served from sibling hosts, so the dashboard trusts no other origin, even of its own
// site. Trusted Types make the browser refuse any string used as markup.
var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Origin-Agent-Cluster":         "?1",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Cache-Control":                "no-cache",
}

// Mount adds the dashboard's routes. They hold no data, and so need no token.
func Mount(e *echo.Echo) {
	guard := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			for name, value := range headers {
				c.Response().Header().Set(name, value)
			}
			return next(c)
		}
	}
	e.FileFS("/", "index.html", files, guard)
	e.GET("/assets/*", echo.StaticDirectoryHandler(echo.MustSubFS(files, "assets"), false), guard)
}
