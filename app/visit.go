package app

import (
	"errors"
	"fmt"
	"net"
)

// Visit asks for a connection to an app, waking it if need be.
type Visit struct {
	App   string // the record's ID
	Port  int    // in the guest; zero is the app's own
	Why   string // shown by status, such as "GET /cart" or "WebSocket /live"
	Fresh bool   // do not take a connection that was used before
}

// Conn is a connection to an app, which stays awake until the connection is released.
type Conn interface {
	net.Conn
	CloseWrite() error
	// Wake is nil unless the visit waited for one.
	Wake() *Wake
	// Reused says that the connection carried an earlier visit.
	Reused() bool
	// Release ends the visit; calls after the first do nothing. A connection between two
	// HTTP/1.1 exchanges may be kept for the next visit. Close is Release(false).
	Release(keep bool)
}

// The kinds of failure that callers tell apart.
var (
	ErrNotFound = errors.New("not found")
	ErrExists   = errors.New("already exists")
	ErrInvalid  = errors.New("invalid")
	ErrNoRoom   = errors.New("no room")          // memory or disk; worth trying again
	ErrMoved    = errors.New("on another node")  // look up the owner again
	ErrAway     = errors.New("its node is away") // down, out of reach, or without its lease or its data
	ErrStopping = errors.New("server is stopping")
)

// Mark gives err one of the kinds above and leaves its text as it is.
func Mark(kind, err error) error { return marked{err, kind} }

type marked struct {
	error
	kind error
}

func (m marked) Unwrap() []error { return []error{m.error, m.kind} }

// NoSuchApp is the error for a name that no app has.
func NoSuchApp(name string) error {
	return Mark(ErrNotFound, fmt.Errorf("there is no app named %q: `torpor list` shows them", name))
}
