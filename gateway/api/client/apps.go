package client

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"strconv"

	"torpor/app"
)

// Info describes the server.
func (c *Client) Info(ctx context.Context) (Info, error) { return call[Info](ctx, c, get("/info")) }

// Totals sums up the apps.
func (c *Client) Totals(ctx context.Context) (Totals, error) {
	return call[Totals](ctx, c, get("/totals"))
}

// List returns the apps that match.
func (c *Client) List(ctx context.Context, f Filter) (Page, error) {
	query := url.Values{
		"name": {f.Name}, "state": {string(f.State)}, "preview_of": {f.PreviewOf},
		"removed": {strconv.FormatBool(f.Removed)}, "offset": {strconv.Itoa(f.Offset)}, "limit": {strconv.Itoa(f.Limit)},
	}
	return call[Page](ctx, c, get("/apps?"+query.Encode()))
}

// Status returns one app.
func (c *Client) Status(ctx context.Context, name string) (App, error) {
	return call[App](ctx, c, get(appPath(name)))
}

// Create makes an app from a template's current seed.
func (c *Client) Create(ctx context.Context, name, template string) (App, error) {
	return call[App](ctx, c, withJSON(post("/apps"), Create{name, template}))
}

// Fork copies an app, with its memory and disks.
func (c *Client) Fork(ctx context.Context, name, newName string) (App, error) {
	return call[App](ctx, c, withJSON(post(appPath(name)+"/fork"), Named{newName}))
}

// Remove frees an app's name; its data is kept for app.Retention.
func (c *Client) Remove(ctx context.Context, name string) (App, error) {
	return call[App](ctx, c, remove(appPath(name)))
}

// Undelete brings back the app that was last removed under name; newName may be empty.
func (c *Client) Undelete(ctx context.Context, name, newName string) (App, error) {
	return call[App](ctx, c, withJSON(post("/removed"+segment(name)+"/undelete"), Named{newName}))
}

// Wake returns once the app runs.
func (c *Client) Wake(ctx context.Context, name string) (App, error) {
	return call[App](ctx, c, post(appPath(name)+"/wake"))
}

// Sleep returns once the app sleeps as deeply as asked.
func (c *Client) Sleep(ctx context.Context, name string, to app.State) (App, error) {
	return call[App](ctx, c, withJSON(post(appPath(name)+"/sleep"), Sleep{to}))
}

// Restart boots the app from its disks.
func (c *Client) Restart(ctx context.Context, name string) (App, error) {
	return call[App](ctx, c, post(appPath(name)+"/restart"))
}

// Logs writes the app's last lines, or all that are kept if tail is zero.
func (c *Client) Logs(ctx context.Context, name string, tail int, follow bool, w io.Writer) error {
	return c.copyTo(ctx, w, get(fmt.Sprintf("%s/logs?tail=%d&follow=%t", appPath(name), tail, follow)))
}

// Events returns what happened to the app, oldest first.
func (c *Client) Events(ctx context.Context, name string) ([]app.Event, error) {
	return call[[]app.Event](ctx, c, get(appPath(name)+"/events"))
}

// Checkpoint takes one.
func (c *Client) Checkpoint(ctx context.Context, name string) (app.Checkpoint, error) {
	return call[app.Checkpoint](ctx, c, post(appPath(name)+"/checkpoints"))
}

// Checkpoints lists the app's.
func (c *Client) Checkpoints(ctx context.Context, name string) ([]app.Checkpoint, error) {
	return call[[]app.Checkpoint](ctx, c, get(appPath(name)+"/checkpoints"))
}

// DeleteCheckpoint removes one, and returns those that are left.
func (c *Client) DeleteCheckpoint(ctx context.Context, name, id string) ([]app.Checkpoint, error) {
	return call[[]app.Checkpoint](ctx, c, remove(appPath(name)+"/checkpoints"+segment(id)))
}

// Restore rewinds the app's memory and disks to a checkpoint.
func (c *Client) Restore(ctx context.Context, name, checkpoint string) (App, error) {
	return call[App](ctx, c, withJSON(post(appPath(name)+"/restore"), Restore{checkpoint}))
}
