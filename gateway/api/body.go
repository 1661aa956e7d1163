package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/labstack/echo/v4"

	"torpor/app"
)

func bound(limit app.Size) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			req := c.Request()
			if req.ContentLength > int64(limit) && limit != none {
				return &http.MaxBytesError{Limit: int64(limit)}
			}
			req.Body = http.MaxBytesReader(c.Response().Writer, req.Body, int64(limit))
			return next(c)
		}
	}
}

// decode reads a JSON body; an empty one is the zero value. It reads to the end, because only
// then does net/http notice a caller who hangs up.
func decode[T any](c echo.Context) (value T, err error) {
	data, err := io.ReadAll(c.Request().Body)
	if err != nil || len(data) == 0 {
		return value, err
	}
	c.Request().Body = io.NopCloser(bytes.NewReader(data)) // in case the call is passed to another node
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		return value, invalid(fmt.Errorf("the request is not what this server reads (%w): see /v1/openapi.yaml, or use its version of torpor", err))
	}
	return value, nil
}

func query[T any](c echo.Context) (value T, err error) {
	if new(echo.DefaultBinder).BindQueryParams(c, &value) != nil {
		return value, invalid(fmt.Errorf("the query %q has a value of the wrong type: see /v1/openapi.yaml", c.QueryString()))
	}
	return value, nil
}

// replyList answers with an array, never null.
func replyList[T any](c echo.Context, items []T, err error) error {
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, orEmpty(items))
}

func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
