package deploy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"torpor/app"
	"torpor/deploy/source"
)

// blobs keeps uploads by SHA256. Each main app and its previews have a scope of their own, so
// that knowing a digest gives nobody another app's file.
type blobs struct {
	dir      string
	needDisk func() error
}

func (b blobs) path(scope, digest string) string { return filepath.Join(b.dir, scope, digest) }

// Missing returns the digests that must be uploaded, and keeps the others from being swept.
func (b blobs) Missing(scope string, digests []string) []string {
	if app.CheckName(scope) != nil {
		return digests
	}
	missing := []string{}
	for _, digest := range digests {
		if !source.IsDigest(digest) || markUsed(b.path(scope, digest)) != nil {
			missing = append(missing, digest)
		}
	}
	return missing
}

// markUsed keeps a cached file from being swept, and fails if it is not there.
func markUsed(name string) error {
	info, err := os.Stat(name)
	if err != nil || time.Since(info.ModTime()) < time.Hour {
		return err
	}
	return os.Chtimes(name, time.Time{}, time.Now())
}

// Receive stores an upload. The blobs that arrived whole are kept even if it then fails.
func (b blobs) Receive(ctx context.Context, scope string, upload io.Reader) error {
	if err := app.CheckName(scope); err != nil {
		return err
	}
	dir := filepath.Join(b.dir, scope)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// A blob gets its name only once it is durable, or a power cut could leave other content
	// under it. Writeback starts as each arrives, so the syncs at the end find little to do.
	arrived := map[string]string{}
	buffer, floor := make([]byte, 64<<10), &floorWatch{check: b.needDisk}
	err := source.ReadBlobs(upload, func(digest string, content io.Reader) error {
		if arrived[digest] != "" {
			return invalid("the upload has the blob %s twice", digest)
		}
		temp, err := receiveBlob(dir, digest, io.TeeReader(content, floor), buffer)
		if err == nil {
			arrived[digest] = temp
		}
		return cmp.Or(err, ctx.Err())
	})
	var commits errgroup.Group
	commits.SetLimit(64) // syncs that wait together share one flush of the disk
	for digest, temp := range arrived {
		commits.Go(func() error { return commit(temp, b.path(scope, digest)) })
	}
	if err = cmp.Or(err, commits.Wait()); errors.Is(err, unix.ENOSPC) {
		return app.Mark(app.ErrNoRoom, fmt.Errorf("the server's disk is full: free some space there, and deploy again: %w", err))
	}
	return err
}

// floorWatch sees what is received, and stops it short of the room that running apps need.
type floorWatch struct {
	check func() error
	until int // bytes before the next look
}

func (w *floorWatch) Write(p []byte) (int, error) {
	if w.until -= max(len(p), 4096); w.until > 0 {
		return len(p), nil
	}
	w.until = 8 << 20
	return len(p), w.check()
}

func receiveBlob(dir, digest string, content io.Reader, buffer []byte) (temp string, err error) {
	file, err := os.CreateTemp(dir, "partial-")
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.CopyBuffer(io.MultiWriter(file, sum), content, buffer)
	if _, ours := errors.AsType[*fs.PathError](err); err != nil && !ours && !errors.Is(err, app.ErrNoRoom) {
		err = invalid("the upload is cut short or damaged: %w", err)
	} else if err == nil && hex.EncodeToString(sum.Sum(nil)) != digest {
		err = invalid("a file changed while it was uploaded (it was %.12s): deploy again", digest)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return "", err
	}
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // only a hint
	return file.Name(), nil
}

// commit gives a file its name once its content is durable.
func commit(temp, name string) error {
	file, err := os.Open(temp)
	if err != nil {
		return err
	}
	if err := cmp.Or(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(temp, name)
}
