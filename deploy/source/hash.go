package source

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"
)

// stamp changes whenever a file's content does: no program can set the change time.
type stamp struct {
	Inode         uint64
	Size, Changed int64
}

// settled is how old a change must be for the next one to get another stamp on any filesystem.
const settled = 2 * time.Second

// hashFiles reads only the files that changed since the last deploy from this directory.
// The stamps are those of the regular files, taken since start.
func (t *Template) hashFiles(ctx context.Context, stamps map[string]stamp, start time.Time) error {
	cache := hashCache(t.dir)
	known := cache.load()
	files := t.plan.Files
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for i := range files {
		f := &files[i]
		if _, regular := stamps[f.Path]; !regular {
			continue
		}
		if f.SHA256 = known[stamps[f.Path]]; f.SHA256 == "" && ctx.Err() == nil {
			group.Go(func() (err error) {
				f.SHA256, f.Size, err = hashFile(t.content(f.Path))
				return err
			})
		}
	}
	interrupted := ctx.Err()
	if err := cmp.Or(group.Wait(), interrupted); err != nil {
		return err
	}
	current := map[stamp]string{}
	for _, f := range files {
		if f.SHA256 == "" {
			continue
		}
		t.blobs[f.SHA256] = func() (io.ReadCloser, error) { return os.Open(t.content(f.Path)) }
		if stamps[f.Path].Changed < start.Add(-settled).UnixNano() {
			current[stamps[f.Path]] = f.SHA256
		}
	}
	if !maps.Equal(current, known) && !isGitURL(t.options.Path) {
		cache.save(current)
	}
	return nil
}

// content is where the file of that name is on this machine.
func (t *Template) content(name string) string { return cmp.Or(t.generated[name], t.path(name)) }

func hashFile(name string) (digest string, size int64, err error) {
	file, err := os.Open(name)
	if err != nil {
		return "", 0, fmt.Errorf("%w: make it readable, or name it in .gitignore", err)
	}
	defer file.Close()
	sum := sha256.New()
	size, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), size, err
}

// hashCache remembers the digests of one directory's files. Losing it costs only time, so
// its errors are dropped.
type hashCache string

func (c hashCache) file() (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "torpor", "hashes-1", fmt.Sprintf("%x", sha256.Sum256([]byte(c)))), err
}

func (c hashCache) load() (known map[stamp]string) {
	if name, err := c.file(); err == nil {
		data, _ := os.ReadFile(name)
		if gob.NewDecoder(bytes.NewReader(data)).Decode(&known) == nil {
			return known
		}
	}
	return nil
}

func (c hashCache) save(known map[stamp]string) {
	name, err := c.file()
	dir := filepath.Dir(name)
	var data bytes.Buffer
	if err != nil || os.MkdirAll(dir, 0o700) != nil || gob.NewEncoder(&data).Encode(known) != nil {
		return
	}
	_ = renameio.WriteFile(name, data.Bytes(), 0o600)
	others, _ := os.ReadDir(dir)
	for _, other := range others {
		if info, err := other.Info(); err == nil && time.Since(info.ModTime()) > 30*24*time.Hour {
			_ = os.Remove(filepath.Join(dir, other.Name()))
		}
	}
}
