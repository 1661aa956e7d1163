package api

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway"
	"torpor/gateway/api/client"
)

const maxLinkLife = 365 * 24 * time.Hour

func accessMode(access app.Access) string {
	switch {
	case !access.Private:
		return client.Public
	case access.PasswordHash != "":
		return client.Password
	case access.ForwardAuth != "":
		return client.ForwardAuth
	}
	return client.Private
}

func parseAccess(req client.Access) (app.Access, error) {
	switch {
	case (req.Password != "") != (req.Mode == client.Password):
		return app.Access{}, errors.New("the mode password needs a password that is not empty, and no other mode takes one")
	case (req.URL != "") != (req.Mode == client.ForwardAuth):
		return app.Access{}, errors.New("the mode forward-auth needs a URL, and no other mode takes one")
	}
	switch req.Mode {
	case client.Public, client.Private:
		return app.Access{Private: req.Mode == client.Private}, nil
	case client.Password:
		hash, err := gateway.HashPassword(req.Password)
		return app.Access{Private: true, PasswordHash: hash}, err
	case client.ForwardAuth:
		if u, err := url.Parse(req.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return app.Access{}, fmt.Errorf("%q is not a URL: write it like https://sso.example.com/verify", req.URL)
		}
		return app.Access{Private: true, ForwardAuth: req.URL}, nil
	}
	return app.Access{}, fmt.Errorf("%q is not a mode of access: choose public, private, password or forward-auth", req.Mode)
}

func (s *Server) setAccess(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Access](c)
	if err != nil {
		return err
	}
	access, err := parseAccess(req)
	if err != nil {
		return invalid(err)
	}
	return s.configure(c, rec, func(rec *app.Record) error {
		access.Epoch = rec.Access.Epoch + 1
		rec.Access = access
		return nil
	})
}

func (s *Server) share(c echo.Context, rec *app.Record) error {
	req, err := decode[client.Share](c)
	switch {
	case err != nil:
		return err
	case req.TTL <= 0 || time.Duration(req.TTL) > maxLinkLife:
		return invalid(errors.New("a link must expire within 365 days: give a ttl such as 24h"))
	case !rec.Access.Private:
		return invalid(fmt.Errorf("%s is public, so its URL admits anyone: run `torpor access %[1]s private` first", rec.Name))
	}
	return c.JSON(http.StatusOK, s.link(rec, time.Duration(req.TTL)))
}

func (s *Server) link(rec *app.Record, life time.Duration) client.Link {
	expires := time.Now().Add(life)
	return client.Link{URL: gateway.ShareLink(s.Key, rec, s.Manager.Status(rec).URL, expires), Expires: expires}
}
