package storage

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"torpor/seeds"
)

const (
	ledgerName   = "ledger.json"
	ledgerFormat = 1
)

// Ledger says which images are an app's.
type Ledger struct {
	Format int `json:"format"`
	// Fence is the record's when this node took the app. With another, the ledger is out of date.
	Fence uint64 `json:"fence"`
	Live  *Image `json:"live"`
	// Head is the newest copy of a sleeping Live that the store holds.
	Head        *Checkpoint   `json:"head,omitempty"`
	Checkpoints []*Checkpoint `json:"checkpoints,omitempty"` // oldest first
	// Published is false while the store's ref lags behind this ledger.
	Published bool `json:"published,omitempty"`
}

// Kind says why a checkpoint was taken, and so how long it is kept.
type Kind string

// The kinds of checkpoint.
const (
	Manual    Kind = "manual"
	Scheduled Kind = "scheduled"
	Replaced  Kind = "replaced" // by a deploy, a restore or the like
)

// Checkpoint is an image that no longer changes.
type Checkpoint struct {
	Name    string    `json:"name"`
	Image   *Image    `json:"image"`
	Created time.Time `json:"created"`
	Kind    Kind      `json:"kind,omitempty"`
	Expires time.Time `json:"expires,omitzero"` // of a Replaced one
	Reason  string    `json:"reason,omitempty"`
	// Of is the ID of the live image that it was taken from.
	Of string `json:"of"`
	// Rested is the time in the mark that it was taken with.
	Rested    time.Time     `json:"rested,omitzero"`
	Gap       time.Duration `json:"gap,omitempty"`
	DiskBytes int64         `json:"disk_bytes,omitempty"`
	Stored    seeds.ID      `json:"stored,omitempty"`
	// Listed says that the app's ref in the store names it, so that any node can restore it.
	Listed bool `json:"listed,omitempty"`
}

func (l *Ledger) images() []*Image {
	images := []*Image{l.Live}
	for _, c := range l.states() {
		images = append(images, c.Image)
	}
	return images
}

func (l *Ledger) hasFiles(imageID string) bool {
	return slices.ContainsFunc(l.images(), func(img *Image) bool { return img.ID == imageID && img.Local() })
}

// states lists the head, if there is one, and the checkpoints.
func (l *Ledger) states() []*Checkpoint {
	if l.Head == nil {
		return l.Checkpoints
	}
	return append([]*Checkpoint{l.Head}, l.Checkpoints...)
}

// Durable is the instant of the newest state that another node could go on from, or zero.
func (l *Ledger) Durable() (newest time.Time) {
	for _, c := range l.states() {
		if c.Listed && c.Created.After(newest) {
			newest = c.Created
		}
	}
	return newest
}

// NewestStored returns the newest state that the store holds, or nil.
func (l *Ledger) NewestStored() *Checkpoint {
	newest := l.Head
	for _, c := range l.Checkpoints {
		if c.Stored != "" && (newest == nil || c.Created.After(newest.Created)) {
			newest = c
		}
	}
	return newest
}

// Load reads the ledger. It is nil if the app has no files here.
func (d Dir) Load() (*Ledger, error) {
	data, err := os.ReadFile(filepath.Join(d.path, ledgerName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	l, err := parseLedger(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(d.path, ledgerName), err)
	}
	return l, nil
}

func parseLedger(data []byte) (*Ledger, error) {
	var l Ledger
	if err := json.Unmarshal(data, &l); err != nil {
		return nil, fmt.Errorf("the ledger is damaged: %w", err)
	}
	if l.Format > ledgerFormat {
		return nil, fmt.Errorf("the ledger has format %d, from a newer Torpor: upgrade this one", l.Format)
	}
	for _, c := range l.Checkpoints {
		if c == nil {
			return nil, errors.New("the ledger is damaged: a checkpoint is missing")
		}
	}
	for _, img := range l.images() {
		if img == nil || !filepath.IsLocal(img.ID) || img.Files == nil {
			return nil, errors.New("the ledger is damaged: an image is missing")
		}
	}
	return &l, nil
}

// Commit durably replaces the ledger. Its images' files must be durable already.
func (d Dir) Commit(l *Ledger) error {
	l.Format = ledgerFormat
	data, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	if l.Live.HasVolumes() { // an overlay makes durable only its own name
		for _, dir := range []string{d.volumes, filepath.Dir(d.volumes)} {
			if err := syncDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	if err := renameio.WriteFile(filepath.Join(d.path, ledgerName), data, 0o600, renameio.WithTempDir(d.path)); err != nil {
		return err
	}
	return errors.Join(syncDir(d.path), syncDir(filepath.Dir(d.path)))
}
