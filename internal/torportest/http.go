package torportest

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"torpor/internal/check"
)

// Response is an answer, read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Wake says which state the request woke the app from, if any.
func (r Response) Wake() string { return r.Header.Get("Torpor-Wake") }

// URL is that of a path of an app. A name with a dot is taken as the whole host name.
func (s *Server) URL(name, path string) string {
	if !strings.Contains(name, ".") {
		name += ".localhost"
	}
	_, port, _ := net.SplitHostPort(s.Addr)
	return "http://" + net.JoinHostPort(name, port) + path
}

// HTTP returns a client that sends every request to this server, whatever its host. It follows
// no redirect and keeps no connection, so it never repeats a request.
func (s *Server) HTTP() *http.Client {
	dial := s.Dial
	if dial == nil {
		dial = net.Dial
	}
	return &http.Client{
		Timeout:       patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DisableKeepAlives: true,
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return dial("tcp", s.Addr) },
		},
	}
}

// Send makes a request. It does not fail the test, so any goroutine may call it.
func (s *Server) Send(method, name, path string, body io.Reader) (Response, error) {
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.URL(name, path), body)
	if err != nil {
		return Response{}, err
	}
	res, err := s.HTTP().Do(req)
	if err != nil {
		return Response{}, err
	}
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	return Response{res.StatusCode, res.Header, string(data)}, err
}

// Do makes a request that must be answered, with any status.
func (s *Server) Do(method, name, path, body string) Response {
	s.t.Helper()
	res, err := s.Send(method, name, path, strings.NewReader(body))
	check.OK(s.t, err)
	return res
}

// Get makes a request that must succeed.
func (s *Server) Get(name, path string) Response {
	s.t.Helper()
	return s.succeed(http.MethodGet, name, path, "")
}

// Put makes a request that must succeed.
func (s *Server) Put(name, path, body string) Response {
	s.t.Helper()
	return s.succeed(http.MethodPut, name, path, body)
}

// Expect fails the test unless a GET is answered with this body.
func (s *Server) Expect(name, path, body string) Response {
	s.t.Helper()
	res := s.Get(name, path)
	if res.Body != body {
		s.t.Fatalf("GET %s: got %q, want %q", s.URL(name, path), res.Body, body)
	}
	return res
}

func (s *Server) succeed(method, name, path, body string) Response {
	s.t.Helper()
	res := s.Do(method, name, path, body)
	if res.Status != http.StatusOK {
		s.t.Fatalf("%s %s: %d %s\n%s", method, s.URL(name, path), res.Status, res.Body, s.Try("status", name).Stdout)
	}
	return res
}
