// Package backup writes a live server into one stream, and makes a data directory of such a stream.
//
// A store can hold all of a server: its records and tokens are mirrored there, and each app's
// state can be saved there. So a backup is the store's refs and what they reach, with the node's
// name and secret key.
package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"torpor/app"
	"torpor/hibernate/storage"
	"torpor/seeds"
	"torpor/state"
)

// Server is what a backup is made of.
type Server struct {
	Node  string
	Key   app.Key
	Store *seeds.Store
	// Save puts an app's present state in the store.
	Save func(ctx context.Context, id string) error
}

// Write backs up a server whose records have been mirrored. It writes nothing until every app
// has been saved and the store verified.
func (s Server) Write(ctx context.Context, w io.Writer) error {
	export := s.Store.NewExport()
	defer export.Close()
	// Records come first: an app's state outranks a record that is older, but not one that is newer.
	names, err := s.Store.Refs(ctx, "")
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, storage.RefPrefix) })
	if err := export.Add(ctx, names); err != nil {
		return err
	}
	var states []string
	for _, name := range names {
		if id, ok := strings.CutPrefix(name, state.MirroredApps); ok {
			if err := s.Save(ctx, id); err != nil {
				return err
			}
			states = append(states, storage.RefPrefix+id)
		}
	}
	if err := export.Add(ctx, states); err != nil {
		return err
	}

	head, err := json.Marshal(header{s.Node, s.Key[:]})
	if err != nil {
		return err
	}
	out := newWriter(w)
	if err := out.entry(headerName, head); err != nil {
		return err
	}
	if err := export.Objects(ctx, out.entry); err != nil {
		return fmt.Errorf("copying the store: %w", err)
	}
	return out.finish()
}

// Copy copies a backup, and fails unless it is whole.
func Copy(w io.Writer, r io.Reader) error {
	in, err := newReader(io.TeeReader(r, w))
	for err == nil {
		_, _, err = in.entry()
	}
	return ignoreEOF(err)
}
