package agent

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const maxDataFiles = 1000

// signatures tell the databases that live in one file.
var signatures = []struct {
	at    int
	magic string
}{
	{0, "SQLite format 3\x00"},
	{0, "REDIS0"},
	{0, "H:2,"},              // H2
	{8, "DUCK"},              // DuckDB
	{16, "\xed\xda\x0c\xed"}, // Bolt
	{16, "\xde\xc0\xef\xbe"}, // LMDB
}

// journals end the names of files that hold part of the database whose name they begin with.
var journals = []string{"-wal", "-journal", ".wal"}

// Dependencies and caches hold no one's data, and most of an image's files: looking through
// them would make a deploy as slow as they are many.
var (
	dependencyNames = []string{"node_modules", "site-packages", "dist-packages", "__pycache__", ".git", ".cache", ".npm", ".next"}
	systemDirs      = []string{
		"bin", "sbin", "lib", "lib64", "usr/bin", "usr/sbin", "usr/lib", "usr/libexec", "usr/include",
		"usr/share/doc", "usr/share/man", "usr/share/locale", "usr/share/zoneinfo", "usr/share/perl", "usr/share/nodejs",
		"usr/local/lib", "usr/local/include", "usr/local/go", "usr/local/bundle", "go/pkg", "var/cache", "var/lib/dpkg",
	}
)

// dataFiles lists the databases under top that changed after since, with their journals.
func dataFiles(top string, since time.Time) ([]string, error) {
	found := map[string]bool{}
	err := walk(top, func(path string, stat *unix.Stat_t) error {
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			if slices.Contains(dependencyNames, filepath.Base(path)) || slices.Contains(systemDirs, strings.TrimLeft(path[len(top):], "/")) {
				return fs.SkipDir
			}
			return nil
		}
		if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size == 0 || !time.Unix(stat.Mtim.Unix()).After(since) {
			return nil
		}
		// Often only the journal has been written to.
		for _, suffix := range journals {
			path = strings.TrimSuffix(path, suffix)
		}
		if !isDatabase(path) {
			return nil
		}
		found[path] = true
		for _, suffix := range journals {
			if unix.Access(path+suffix, unix.F_OK) == nil {
				found[path+suffix] = true
			}
		}
		if len(found) > maxDataFiles {
			return fmt.Errorf("more than %d database files, such as %s, are outside volumes", maxDataFiles, path)
		}
		return nil
	})
	return slices.Sorted(maps.Keys(found)), err
}

func isDatabase(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var head [32]byte
	_, _ = unix.Read(fd, head[:]) // what is not read stays zero, and matches nothing
	for _, s := range signatures {
		if bytes.HasPrefix(head[s.at:], []byte(s.magic)) {
			return true
		}
	}
	return false
}
