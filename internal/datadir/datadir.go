// Package datadir owns the top of a server's data directory: its lock, node name and secret key.
package datadir

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"torpor/app"
)

const (
	identityFormat = 1
	identityFile   = "identity.json"
	keyFile        = "secret.key"
)

// The directories of the default store, and of the node's cache of any store.
const (
	Store = "store"
	Cache = "cache"
)

// identity is what must stay the same from one start to the next.
type identity struct {
	Format   int    `json:"format"`
	Node     string `json:"node"`
	KeyCheck string `json:"key_check"`
}

// Dir is a data directory that no other server can open.
type Dir struct {
	Node string
	Key  app.Key

	path      string
	lock      *os.File
	committed bool
}

// Open makes the directory if need be, and locks it. Node and key may be empty: those of the
// last start are used, or new ones made.
func Open(path, node, key string) (*Dir, error) {
	d, err := openLocked(path)
	if err != nil {
		return nil, err
	}
	if err := d.claim(node, key); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func openLocked(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: path}
	if err = os.MkdirAll(path, 0o700); err == nil {
		d.lock, err = os.Open(path)
	}
	if err != nil {
		return nil, fmt.Errorf("the data directory cannot be used (%w): name another with --data", err)
	}
	if err := unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		d.Close()
		return nil, fmt.Errorf("another server is using %s: stop it, or give this one another --data", d.path)
	}
	return d, nil
}

// Path returns the absolute path of something in the directory.
func (d *Dir) Path(name string) string { return filepath.Join(d.path, name) }

// Close unlocks the directory.
func (d *Dir) Close() error { return d.lock.Close() }

func (d *Dir) claim(node, key string) error {
	// A directory that holds other things, such as /srv, is not ours to close off.
	if names, _ := d.lock.Readdirnames(1); len(names) == 0 {
		if err := d.lock.Chmod(0o700); err != nil {
			return err
		}
	}
	last, err := d.readIdentity()
	if err != nil {
		return err
	}
	if last.Node != "" && node != "" && node != last.Node {
		return fmt.Errorf("the apps in %s belong to the node %q: leave out --node, or give the node %q another --data", d.path, last.Node, node)
	}
	d.Node = cmp.Or(node, last.Node, newNodeName())
	if d.Key, err = d.loadKey(key); err != nil {
		return err
	}
	if d.committed && keyCheck(d.Key) != last.KeyCheck {
		return fmt.Errorf("the secret key is not the one that %s was used with: set TORPOR_SECRET_KEY to that one, or unset it if that is in %s", d.path, d.Path(keyFile))
	}
	return nil
}

func (d *Dir) readIdentity() (last identity, err error) {
	data, err := os.ReadFile(d.Path(identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return last, nil
	} else if err != nil {
		return last, err
	}
	err = json.Unmarshal(data, &last)
	if last.Format > identityFormat {
		return last, fmt.Errorf("%s was used by a newer Torpor: upgrade this one", d.path)
	} else if err != nil {
		return last, fmt.Errorf("%s is damaged (%w): remove it, and give the node's name with --node", d.Path(identityFile), err)
	}
	d.committed = true
	return last, nil
}

// newNodeName has a random part, since several servers may share a machine or a host name.
func newNodeName() string {
	host, _ := os.Hostname()
	return cmp.Or(app.Slug(host, 40), "node") + "-" + app.NewID()[:4]
}

func (d *Dir) loadKey(given string) (app.Key, error) {
	if given != "" {
		return app.ParseKey(given)
	}
	text, err := os.ReadFile(d.Path(keyFile))
	switch {
	case err == nil:
		return app.ParseKey(string(text))
	case !errors.Is(err, fs.ErrNotExist):
		return app.Key{}, err
	case d.committed:
		return app.Key{}, fmt.Errorf("the secret key that %s was used with is missing: set TORPOR_SECRET_KEY to it", d.path)
	}
	var key app.Key
	rand.Read(key[:])
	return key, d.writeKey(key)
}

func (d *Dir) writeKey(key app.Key) error { return d.write(keyFile, fmt.Appendf(nil, "%x\n", key[:])) }

func keyCheck(key app.Key) string {
	check := key.Derive("data directory")
	return hex.EncodeToString(check[:8])
}

// Commit binds the directory to its node name and key. Until then, a start that failed can be
// tried again with others.
func (d *Dir) Commit() error {
	if d.committed {
		return nil
	}
	data, _ := json.Marshal(identity{identityFormat, d.Node, keyCheck(d.Key)}) // cannot fail for this type
	return d.write(identityFile, append(data, '\n'))
}

func (d *Dir) write(name string, data []byte) error {
	if err := renameio.WriteFile(d.Path(name), data, 0o600, renameio.WithTempDir(d.path)); err != nil {
		return err
	}
	return d.lock.Sync()
}
