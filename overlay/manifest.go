package overlay

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"regexp"
)

const (
	formatVersion = 1

	manifestName = "manifest"
	draftName    = "manifest.new"
	// pendingName exists while a manifest may be visible but not yet durable.
	pendingName = "manifest.pending"
	layerSuffix = ".layer"

	maxManifestBytes = 1 << 20
)

var (
	// ErrDamaged means that an overlay's files are not as they were written.
	ErrDamaged = errors.New("the overlay is damaged")
	// ErrNewer means that an overlay was written in a format that this program does not know.
	ErrNewer = errors.New("the overlay was written by a newer Torpor: upgrade this one")

	layerName = regexp.MustCompile(`^[A-Z2-7]{26}\.layer$`)
)

// A manifest lists an overlay's layers, oldest first. The last one is live.
type manifest struct {
	Version int   `json:"version"`
	Size    int64 `json:"size"`
	// BaseSize is the size at creation: growing does not uncover more of the base.
	BaseSize int64       `json:"base_size"`
	Layers   []layerInfo `json:"layers"`
	Checksum uint32      `json:"crc32"`
}

type layerInfo struct {
	Name string `json:"name"`
	Seq  uint64 `json:"seq"`
	Size int64  `json:"size"`
}

func (m manifest) encode() []byte {
	m.Version, m.Checksum = formatVersion, 0
	body, _ := json.Marshal(m) // numbers and strings cannot fail
	m.Checksum = crc32.ChecksumIEEE(body)
	body, _ = json.Marshal(m)
	return append(body, '\n')
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

func parseManifest(data []byte) (manifest, error) {
	var m manifest
	err := json.Unmarshal(data, &m)
	switch {
	case m.Version > formatVersion:
		return m, ErrNewer
	case err != nil:
		return m, damaged("manifest: %v", err)
	case !bytes.Equal(m.encode(), data):
		return m, damaged("the manifest does not match its checksum")
	case m.Size > MaxSize || m.BaseSize < 0 || m.BaseSize > m.Size:
		return m, damaged("the manifest has impossible sizes")
	case len(m.Layers) == 0 || m.Layers[len(m.Layers)-1].Size != m.Size:
		return m, damaged("the manifest has no live layer")
	}
	var before layerInfo
	for _, l := range m.Layers {
		if !layerName.MatchString(l.Name) || l.Seq <= before.Seq || l.Size < before.Size {
			return m, damaged("the manifest has an impossible layer %q", l.Name)
		}
		before = l
	}
	return m, nil
}

func readManifest(dir directory) (manifest, error) {
	f, err := dir.open(manifestName)
	if err != nil {
		return manifest{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.NewSectionReader(f, 0, maxManifestBytes))
	if err != nil {
		return manifest{}, err
	}
	return parseManifest(data)
}

// writeManifest replaces the manifest, durably. The layers' contents must be durable already.
func writeManifest(dir directory, m manifest) error {
	pending, err := dir.create("mark pending", pendingName)
	if err != nil {
		return err
	}
	pending.Close()
	draft, err := dir.create("create manifest", draftName)
	if err != nil {
		return err
	}
	defer draft.Close()
	if err := draft.write("write manifest", m.encode(), 0); err != nil {
		return err
	}
	if err := draft.sync("sync manifest"); err != nil {
		return err
	}
	if err := dir.sync("sync layer names"); err != nil {
		return err
	}
	if err := dir.rename("install manifest", draftName, manifestName); err != nil {
		return err
	}
	return dir.sync("sync manifest name")
}
