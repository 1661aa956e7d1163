package client

import (
	"context"
	"strconv"

	"torpor/app"
)

// Settings returns what is set for the app. The calls that change it return the same.
func (c *Client) Settings(ctx context.Context, name string) (Settings, error) {
	return call[Settings](ctx, c, get(appPath(name)+"/settings"))
}

// AddDomain has the app answer at another host name too.
func (c *Client) AddDomain(ctx context.Context, name, domain string) (Settings, error) {
	return call[Settings](ctx, c, put(appPath(name)+"/domains"+segment(domain)))
}

// RemoveDomain undoes AddDomain.
func (c *Client) RemoveDomain(ctx context.Context, name, domain string) (Settings, error) {
	return call[Settings](ctx, c, remove(appPath(name)+"/domains"+segment(domain)))
}

// AddPort passes a TCP port of the server on to the guest.
func (c *Client) AddPort(ctx context.Context, name string, port app.TCPPort) (Settings, error) {
	return call[Settings](ctx, c, withJSON(post(appPath(name)+"/ports"), port))
}

// RemovePort undoes AddPort, given the server's port.
func (c *Client) RemovePort(ctx context.Context, name string, port uint16) (Settings, error) {
	return call[Settings](ctx, c, remove(appPath(name)+"/ports/"+strconv.Itoa(int(port))))
}

// Allow lets the guest reach one private address and port.
func (c *Client) Allow(ctx context.Context, name, address string) (Settings, error) {
	return call[Settings](ctx, c, put(appPath(name)+"/allow"+segment(address)))
}

// Disallow undoes Allow.
func (c *Client) Disallow(ctx context.Context, name, address string) (Settings, error) {
	return call[Settings](ctx, c, remove(appPath(name)+"/allow"+segment(address)))
}

// SetAccess says who may visit the app.
func (c *Client) SetAccess(ctx context.Context, name string, access Access) (Settings, error) {
	return call[Settings](ctx, c, withJSON(put(appPath(name)+"/access"), access))
}

// SetCron turns the app's cron entries on or off.
func (c *Client) SetCron(ctx context.Context, name string, on bool) (Settings, error) {
	return call[Settings](ctx, c, withJSON(put(appPath(name)+"/cron"), Switch{on}))
}

// SetPreviewSource names the app whose volumes new previews start with; empty is none.
func (c *Client) SetPreviewSource(ctx context.Context, name, source string) (Settings, error) {
	return call[Settings](ctx, c, withJSON(put(appPath(name)+"/preview-source"), Named{source}))
}

// Share makes a link that admits its holder to a private app for a time.
func (c *Client) Share(ctx context.Context, name string, ttl app.Duration) (Link, error) {
	return call[Link](ctx, c, withJSON(post(appPath(name)+"/links"), Share{ttl}))
}
