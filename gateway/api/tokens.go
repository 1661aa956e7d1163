package api

import (
	"fmt"
	"net/http"
	"strings"
	"unicode"

	"github.com/labstack/echo/v4"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/state"
)

func describeToken(t *state.Token, secret string) client.Token {
	return client.Token{Name: t.Name, PreviewsOf: t.PreviewsOf, Created: t.Created, Secret: secret}
}

func (s *Server) tokens(c echo.Context) error {
	tokens := []client.Token{}
	for _, t := range s.Catalog.Tokens() {
		tokens = append(tokens, describeToken(t, ""))
	}
	return c.JSON(http.StatusOK, tokens)
}

func (s *Server) createToken(c echo.Context) error {
	req, err := decode[client.Token](c)
	if err != nil {
		return err
	}
	if req.Name == "" || len(req.Name) > 100 || strings.ContainsFunc(req.Name, unicode.IsControl) {
		return invalid(fmt.Errorf("%.100q cannot name a token: use one line of up to 100 bytes", req.Name))
	}
	if req.PreviewsOf != "" {
		if err := app.CheckName(req.PreviewsOf); err != nil {
			return invalid(err)
		}
	}
	token, secret, err := s.Catalog.CreateToken(ctxOf(c), req.Name, req.PreviewsOf)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, describeToken(token, secret))
}

func (s *Server) revokeToken(c echo.Context) error {
	if err := s.Catalog.RevokeToken(ctxOf(c), param(c, "name")); err != nil {
		return err
	}
	return s.tokens(c)
}
