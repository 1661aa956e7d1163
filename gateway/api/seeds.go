package api

import (
	"errors"
	"io"
	"net/http"

	"github.com/labstack/echo/v4"

	"torpor/gateway/api/client"
	"torpor/seeds"
)

func (s *Server) listSeeds(c echo.Context) error {
	templates, err := s.Deployer.Templates(ctxOf(c))
	if err != nil {
		return err
	}
	usage, err := s.Store.Usage(ctxOf(c))
	if err != nil {
		return err
	}
	all := client.Seeds{Templates: make([]client.Template, len(templates)), Usage: client.StoreUsage(usage)}
	for i, template := range templates {
		all.Templates[i] = client.Template(template)
	}
	return c.JSON(http.StatusOK, all)
}

func (s *Server) verifySeeds(c echo.Context) error {
	return stream(c, func(io.Writer) (client.StoreReport, error) {
		report, err := s.Store.Verify(ctxOf(c))
		if errors.Is(err, seeds.ErrCorrupt) && len(report.Problems) > 0 {
			err = nil // the report says it
		}
		return client.StoreReport(report), err
	})
}

func (s *Server) collectSeeds(c echo.Context) error {
	return stream(c, func(io.Writer) (client.StoreReport, error) {
		report, err := s.Store.GC(ctxOf(c))
		return client.StoreReport(report), err
	})
}
