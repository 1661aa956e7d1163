package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

type exported struct {
	File string `json:"file"`
}

// export has write fill an owner-only file, or for the path - standard output.
func export(cmd *cobra.Command, path string, write func(io.Writer) error) error {
	if path == "-" {
		if wantsJSON(cmd) || term.IsTerminal(syscall.Stdout) {
			return errors.New("an archive does not mix with a terminal or --json: name a FILE")
		}
		return write(os.Stdout)
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file: name one, or give - and redirect the output", path)
	}
	// A failed export must not replace a good one.
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // the export's own error matters more
	if err := write(file); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return report(cmd, exported{path}, func(w io.Writer, e exported) { row(w, "Wrote "+e.File) })
}
