package client

import (
	"context"
	"io"

	"torpor/app"
)

func volumePath(name, volume string) string { return appPath(name) + "/volumes" + segment(volume) }

// Volumes lists the app's. The calls that change one return the same.
func (c *Client) Volumes(ctx context.Context, name string) ([]app.VolumeStatus, error) {
	return call[[]app.VolumeStatus](ctx, c, get(appPath(name)+"/volumes"))
}

// GrowVolume makes a volume larger.
func (c *Client) GrowVolume(ctx context.Context, name, volume string, size app.Size) ([]app.VolumeStatus, error) {
	return call[[]app.VolumeStatus](ctx, c, withJSON(put(volumePath(name, volume)+"/size"), Resize{int64(size)}))
}

// ExportVolume writes a volume's files as a tar.
func (c *Client) ExportVolume(ctx context.Context, name, volume string, tar io.Writer) error {
	return c.copyTo(ctx, tar, get(volumePath(name, volume)+"/files"))
}

// ImportVolume puts the files of a tar in a volume.
func (c *Client) ImportVolume(ctx context.Context, name, volume string, tar io.Reader) ([]app.VolumeStatus, error) {
	return call[[]app.VolumeStatus](ctx, c, withBody(put(volumePath(name, volume)+"/files"), "application/x-tar", tar))
}

// RemoveVolume removes a volume that the live release does not mount.
func (c *Client) RemoveVolume(ctx context.Context, name, volume string) ([]app.VolumeStatus, error) {
	return call[[]app.VolumeStatus](ctx, c, remove(volumePath(name, volume)))
}
