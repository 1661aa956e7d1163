package storage

import (
	"os"
	"path/filepath"
	"strconv"
)

func (d Dir) untouchedPath(fence uint64) string {
	return filepath.Join(d.path, "untouched-"+strconv.FormatUint(fence, 10))
}

// NoteUntouched records that the app came here with a fence, and has no state here unless it has
// a ledger. The note need not be durable: without it, a person is asked.
func (d Dir) NoteUntouched(fence uint64) error {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	return os.WriteFile(d.untouchedPath(fence), nil, 0o600)
}

// Untouched reports whether there is such a note.
func (d Dir) Untouched(fence uint64) bool {
	_, err := os.Stat(d.untouchedPath(fence))
	return err == nil
}
