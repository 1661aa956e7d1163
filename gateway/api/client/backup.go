package client

import (
	"context"
	"io"
)

// Backup returns a backup of the whole server as it is made. Only the local socket gives one.
func (c *Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	return c.open(ctx, post("/backup"))
}
