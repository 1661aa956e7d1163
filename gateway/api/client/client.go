// Package client calls Torpor's API, and holds the types that cross it.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"torpor/internal/unixsock"
)

// SocketName is the API's socket in a server's data directory.
const SocketName = "torpor.sock"

// Client talks to one server.
type Client struct {
	base, token string
	transport   *http.Transport
	unreachable func(error) error
}

// Local returns a client of the server that has this data directory.
func Local(dataDir string) *Client {
	socket := filepath.Join(dataDir, SocketName)
	return &Client{
		base: "http://torpor",
		transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return unixsock.Dial(ctx, socket)
		}},
		unreachable: func(err error) error {
			if errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("only root may use %s: run this with sudo, or set TORPOR_SERVER and TORPOR_TOKEN", socket)
			}
			return fmt.Errorf("no server is running on %s: start one with `torpor serve`, or name another with --data or TORPOR_SERVER", dataDir)
		},
	}
}

// Remote returns a client of the server at an address such as https://torpor.example.com.
func Remote(server, token string) (*Client, error) {
	if server = strings.TrimSpace(server); !strings.Contains(server, "://") {
		server = "https://" + server
	}
	u, err := url.Parse(server)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%q is not a server's address: write it like https://torpor.example.com", server)
	}
	if token = strings.TrimSpace(token); token == "" {
		return nil, errors.New("a remote server needs a token: run `torpor token create NAME` on it, and set TORPOR_TOKEN")
	}
	// With a dialer of its own the transport speaks only HTTP/1.1, which exec's upgrade needs.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: Dial, TLSHandshakeTimeout: 30 * time.Second}
	return &Client{
		base: strings.TrimRight(server, "/"), token: token, transport: transport,
		unreachable: func(err error) error { return fmt.Errorf("cannot reach %s (%w): check TORPOR_SERVER", server, err) },
	}, nil
}

// Dial takes names under localhost for loopback, as browsers and curl do.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if host, port, _ := net.SplitHostPort(address); strings.HasSuffix(host, ".localhost") {
		address = net.JoinHostPort("localhost", port)
	}
	return (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address)
}

// Close drops the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// request is one call of the API. Its path follows /v1.
type request struct {
	method, path string
	header       http.Header
	body         io.Reader
}

func get(path string) request    { return request{method: http.MethodGet, path: path} }
func post(path string) request   { return request{method: http.MethodPost, path: path} }
func put(path string) request    { return request{method: http.MethodPut, path: path} }
func remove(path string) request { return request{method: http.MethodDelete, path: path} }
func appPath(name string) string { return "/apps" + segment(name) }
func segment(text string) string { return "/" + url.PathEscape(text) }

func withJSON[T any](r request, value T) request {
	data, _ := json.Marshal(value) // cannot fail for the API's types
	return withBody(r, "application/json", bytes.NewReader(data))
}

func withBody(r request, contentType string, body io.Reader) request {
	r.header, r.body = http.Header{"Content-Type": {contentType}}, body
	return r
}

// open makes a call and returns the body of a successful answer. No redirect is followed, so
// the token goes nowhere else.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, c.base+"/v1"+r.path, r.body)
	if err != nil {
		return nil, err
	}
	if r.header != nil {
		req.Header = r.header
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	res, err := c.transport.RoundTrip(req)
	if err != nil {
		var op *net.OpError
		if _, isPath := errors.AsType[*fs.PathError](err); isPath || errors.As(err, &op) && op.Op == "dial" {
			return nil, c.unreachable(err)
		}
		return nil, lost(err)
	}
	if res.StatusCode < http.StatusMultipleChoices {
		return res.Body, nil
	}
	defer res.Body.Close()
	var failure struct{ Error *Error }
	if json.NewDecoder(io.LimitReader(res.Body, 1<<20)).Decode(&failure) != nil || failure.Error == nil {
		return nil, fmt.Errorf("%s answered %q, which is not Torpor's API: its address is torpor.DOMAIN, with https if it has TLS", c.base, res.Status)
	}
	return nil, failure.Error
}

func lost(err error) error { return fmt.Errorf("the connection to the server failed: %w", err) }

// copyTo makes a call and writes out its answer as it comes.
func (c *Client) copyTo(ctx context.Context, w io.Writer, r request) error {
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err = io.Copy(w, body); errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the server broke off its answer: its log says why")
	}
	return err
}

func call[T any](ctx context.Context, c *Client, r request) (result T, err error) {
	body, err := c.open(ctx, r)
	if err != nil {
		return result, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&result); err != nil {
		return result, lost(err)
	}
	return result, nil
}

// follow makes a long call, and writes its progress until the result comes.
func follow[T any](ctx context.Context, c *Client, progress io.Writer, r request) (result T, err error) {
	body, err := c.open(ctx, r)
	if err != nil {
		return result, err
	}
	defer body.Close()
	for lines := json.NewDecoder(body); ; {
		var frame Frame[T]
		switch err := lines.Decode(&frame); {
		case err != nil:
			return result, lost(err)
		case frame.Error != nil:
			return result, frame.Error
		case frame.Result != nil:
			return *frame.Result, nil
		}
		if _, err := io.WriteString(progress, frame.Progress); err != nil {
			return result, err
		}
	}
}
