package client

import (
	"errors"
	"net/http"

	"torpor/app"
)

// The kinds of failure that only the API has.
var (
	ErrUnauthorized = errors.New("unauthorized")
	ErrForbidden    = errors.New("forbidden")
	ErrTooLarge     = errors.New("too large")
	ErrUnavailable  = errors.New("unavailable")
)

var kinds = []struct {
	name   string
	err    error
	status int
}{
	{"too_large", ErrTooLarge, http.StatusRequestEntityTooLarge},
	{"invalid", app.ErrInvalid, http.StatusBadRequest},
	{"unauthorized", ErrUnauthorized, http.StatusUnauthorized},
	{"forbidden", ErrForbidden, http.StatusForbidden},
	{"not_found", app.ErrNotFound, http.StatusNotFound},
	{"exists", app.ErrExists, http.StatusConflict},
	{"moved", app.ErrMoved, http.StatusConflict},
	{"no_room", app.ErrNoRoom, http.StatusServiceUnavailable},
	{"stopping", app.ErrStopping, http.StatusServiceUnavailable},
	{"unavailable", ErrUnavailable, http.StatusServiceUnavailable},
	{"away", app.ErrAway, http.StatusServiceUnavailable},
}

// Error is a failure as the API sends it. errors.Is tells its kind.
type Error struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
}

// Describe returns err as the API sends it, and its HTTP status.
func Describe(err error) (*Error, int) {
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			return &Error{kind.name, err.Error()}, kind.status
		}
	}
	return &Error{"failed", err.Error()}, http.StatusInternalServerError
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error {
	for _, kind := range kinds {
		if kind.name == e.Kind {
			return kind.err
		}
	}
	return nil
}
