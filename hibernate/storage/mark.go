package storage

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"torpor/runtime"
)

// Mark says that an image is at rest: its files are flushed and belong together.
//
// Its file is the magic, a SHA256 of the rest, the lengths of the two parts that follow, the
// JSON of the Mark, and the device state. Clearing overwrites the magic in place, which costs
// no journal commit: it is on the wake path.
type Mark struct {
	// Time comes before Snapshot, where PeekMark stops.
	Time  time.Time        `json:"time"`
	Sizes map[string]int64 `json:"sizes"`
	// Snapshot is nil if only the disks are worth anything.
	Snapshot *runtime.Snapshot `json:"snapshot,omitempty"`
	// URL is the one that the guest believes to be its own.
	URL string `json:"url,omitempty"`
}

const (
	markName   = "mark"
	markMagic  = "TRPMARK1"
	markHeader = len(markMagic) + sha256.Size + 8
)

// The reasons why an image has no mark.
var (
	ErrNoMark      = errors.New("it was not put to sleep before its VM ended")
	ErrDamagedMark = errors.New("its snapshot is damaged")
)

func (m Mark) encode() ([]byte, error) {
	var state []byte
	if m.Snapshot != nil {
		rest := *m.Snapshot
		state, rest.State, m.Snapshot = rest.State, nil, &rest
	}
	meta, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	body := binary.BigEndian.AppendUint32(nil, uint32(len(meta)))
	body = binary.BigEndian.AppendUint32(body, uint32(len(state)))
	body = append(append(body, meta...), state...)
	sum := sha256.Sum256(body)
	return bytes.Join([][]byte{[]byte(markMagic), sum[:], body}, nil), nil
}

func decodeMark(data []byte) (*Mark, error) {
	if len(data) >= len(markMagic) && bytes.Equal(data[:len(markMagic)], make([]byte, len(markMagic))) {
		return nil, ErrNoMark
	}
	if len(data) < markHeader || string(data[:len(markMagic)]) != markMagic {
		return nil, fmt.Errorf("%w, or from a newer Torpor", ErrDamagedMark)
	}
	sum, body := data[len(markMagic):][:sha256.Size], data[len(markMagic)+sha256.Size:]
	metaEnd := 8 + int(binary.BigEndian.Uint32(body))
	end := metaEnd + int(binary.BigEndian.Uint32(body[4:]))
	if end > len(body) || sha256.Sum256(body[:end]) != [sha256.Size]byte(sum) {
		return nil, fmt.Errorf("%w: the device state does not match its hash", ErrDamagedMark)
	}
	var m Mark
	if err := json.Unmarshal(body[8:metaEnd], &m); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamagedMark, err)
	}
	if m.Snapshot != nil {
		m.Snapshot.State = body[metaEnd:end]
	}
	return &m, nil
}

func (d Dir) markPath(img *Image) string { return filepath.Join(d.path, img.ID, markName) }

// ReadMark returns the image's mark, or ErrNoMark or ErrDamagedMark.
func (d Dir) ReadMark(ctx context.Context, img *Image) (*Mark, error) {
	if img.MarkIn != "" {
		return d.readStoredMark(ctx, img)
	}
	data, err := os.ReadFile(d.markPath(img))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoMark
	} else if err != nil {
		return nil, err
	}
	return decodeMark(data)
}

// markIfAny is ReadMark for a copy, which takes an image with no good mark as it is.
func (d Dir) markIfAny(ctx context.Context, img *Image) (*Mark, error) {
	mark, err := d.ReadMark(ctx, img)
	if errors.Is(err, ErrNoMark) || errors.Is(err, ErrDamagedMark) {
		return nil, nil
	}
	return mark, err
}

// PeekMark gives the time in an image's local mark, or zero if it has none, and whether a
// snapshot follows. It reads only the first bytes, since a server does it for every app as it
// starts; whatever restores or copies the image verifies the rest with ReadMark.
func (d Dir) PeekMark(img *Image) (rested time.Time, snapshot bool) {
	f, err := os.Open(d.markPath(img))
	if err != nil {
		return time.Time{}, false
	}
	defer f.Close()
	var header [markHeader]byte
	if _, err := io.ReadFull(f, header[:]); err != nil || !bytes.HasPrefix(header[:], []byte(markMagic)) {
		return time.Time{}, false
	}
	meta := json.NewDecoder(f)
	_, err = meta.Token() // the opening brace
	for err == nil && !snapshot && meta.More() {
		var key json.Token
		switch key, err = meta.Token(); {
		case err != nil:
		case key == "time":
			err = meta.Decode(&rested)
		case key == "snapshot":
			snapshot = true
		default:
			err = meta.Decode(&json.RawMessage{})
		}
	}
	if err != nil {
		return time.Time{}, false
	}
	return rested, snapshot
}

func (d Dir) readStoredMark(ctx context.Context, img *Image) (*Mark, error) {
	manifest, err := d.store.Manifest(ctx, img.MarkIn)
	if err != nil {
		return nil, err
	}
	size, ok := manifest.Size(markName)
	if !ok {
		return nil, ErrNoMark
	}
	r, err := d.store.Reader(ctx, img.MarkIn, markName)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, size)
	if _, err := io.ReadFull(io.NewSectionReader(r, 0, size), data); err != nil {
		return nil, err
	}
	return decodeMark(data)
}

// WriteMark is the last step of putting an image to rest.
func (d Dir) WriteMark(img *Image, m *Mark) error {
	data, err := m.encode()
	if err != nil {
		return err
	}
	path := d.markPath(img)
	err = overwrite(path, data, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := overwrite(path, data, os.O_CREATE); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// ClearMark comes before any change to the image's files.
func (d Dir) ClearMark(img *Image) error {
	err := overwrite(d.markPath(img), make([]byte, len(markMagic)), 0)
	// On a full disk, the mark may be an empty file, or the filesystem may copy on write.
	if errors.Is(err, unix.ENOSPC) && os.Remove(d.markPath(img)) == nil {
		err = syncDir(filepath.Dir(d.markPath(img)))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func overwrite(path string, data []byte, flag int) error {
	f, err := os.OpenFile(path, os.O_WRONLY|unix.O_DSYNC|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}
