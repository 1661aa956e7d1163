package backup

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"path/filepath"
	"strings"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/internal/datadir"
	"torpor/seeds"
)

// Restore makes a data directory of a backup, with every app archived. The server's first start
// rebuilds Redis from the store. If Restore fails, nothing has changed.
func Restore(ctx context.Context, r io.Reader, data string) error {
	in, err := newReader(r)
	if err != nil {
		return err
	}
	name, text, err := in.entry()
	if ignoreEOF(err) != nil {
		return err
	}
	var h header
	if name != headerName || json.Unmarshal(text, &h) != nil || len(h.Key) != len(app.Key{}) {
		return ErrDamaged
	}
	return datadir.Restore(data, h.Node, app.Key(h.Key), func(dir string) error {
		if err := unpack(ctx, in, filepath.Join(dir, datadir.Store)); err != nil {
			return err
		}
		return writeLedgers(ctx, dir, app.Key(h.Key))
	})
}

func unpack(ctx context.Context, in *reader, store string) error {
	put, err := seeds.Import(store)
	for err == nil {
		var name string
		var data []byte
		if name, data, err = in.entry(); err == nil {
			err = errors.Join(ctx.Err(), put(ctx, name, data))
		}
	}
	if errors.Is(err, seeds.ErrCorrupt) {
		return ErrDamaged
	}
	return ignoreEOF(err)
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// writeLedgers tells the node that its apps have state. Without one, an app passes for one that never ran.
func writeLedgers(ctx context.Context, dir string, key app.Key) error {
	store, err := seeds.Open(ctx, seeds.Config{
		Location: filepath.Join(dir, datadir.Store), CacheDir: filepath.Join(dir, datadir.Cache), Key: key, Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	defer store.Close()
	root, err := storage.Open(dir, "", store)
	if err != nil {
		return err
	}
	refs, err := store.Refs(ctx, storage.RefPrefix)
	if err != nil {
		return err
	}
	for _, ref := range refs {
		files := root.App(strings.TrimPrefix(ref, storage.RefPrefix))
		ledger, err := files.Fetch(ctx)
		if err == nil && ledger != nil {
			err = files.Commit(ledger)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
