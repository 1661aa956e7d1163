package guest

import (
	"context"
	"io"
	"slices"
	"time"

	"torpor/runtime/guest/wire"
)

// Mount mounts the VM's disks, and grows each filesystem to fill its disk. A new volume takes
// the owner, mode and content of its mount point. It may be called again to add more.
func (c *Client) Mount(ctx context.Context, layout Layout) error {
	return c.ask(ctx, wire.Request{Op: wire.OpMount, Layout: layout})
}

// Extract unpacks a tar archive under dir, with its owners, modes, times, links and extended
// attributes. An entry replaces what was at its path, except that directories are merged.
func (c *Client) Extract(ctx context.Context, root, dir string, tar io.Reader) error {
	_, err := c.stream(ctx, wire.Request{Op: wire.OpExtract, Root: root, Dir: dir}, Stdio{In: fullReads{tar}})
	return err
}

// fullReads gathers the small writes of an archiver, since each frame costs the guest a round trip.
type fullReads struct{ r io.Reader }

func (f fullReads) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = f.r.Read(p[n:])
		n += more
	}
	return n, err
}

// Archive writes paths, and all below them on the same disk, as a tar archive whose names are
// relative to /. How long it is depends on the guest: the caller bounds it.
func (c *Client) Archive(ctx context.Context, root string, paths []string, tar io.Writer) error {
	_, err := c.stream(ctx, wire.Request{Op: wire.OpArchive, Root: root, Dir: "/", Paths: paths}, Stdio{Out: tar})
	return err
}

// ArchiveDir is Archive for one directory, with names relative to it.
func (c *Client) ArchiveDir(ctx context.Context, root, dir string, tar io.Writer) error {
	_, err := c.stream(ctx, wire.Request{Op: wire.OpArchive, Root: root, Dir: dir, Paths: []string{"."}}, Stdio{Out: tar})
	return err
}

// Remove deletes paths and all below them. Missing ones are no error, and a volume's own
// directory is emptied.
func (c *Client) Remove(ctx context.Context, root string, paths []string) error {
	const longestPath = 4096
	for batch := range slices.Chunk(paths, wire.MaxFrame/longestPath-8) {
		if err := c.ask(ctx, wire.Request{Op: wire.OpRemove, Root: root, Paths: batch}); err != nil {
			return err
		}
	}
	return nil
}

// DataFiles lists the database files, with their journals, that changed after since on the
// app's root disk, outside its volumes.
func (c *Client) DataFiles(ctx context.Context, since time.Time) ([]string, error) {
	req := wire.Request{Op: wire.OpDataFiles}
	if !since.IsZero() {
		req.Since = since.UnixNano()
	}
	reply, err := c.call(ctx, req, exchange{})
	return reply.Paths, err
}
