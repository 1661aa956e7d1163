package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
)

// A backup is the magic, its format as one byte, and entries: two big-endian uint32 lengths, a
// name and its data. The first entry is the header, and the others are objects of the store.
// The last has no name and no data, and is followed by the SHA256 of all before.
const (
	magic      = "torpor backup\n"
	format     = 1
	headerName = "header"
	maxName    = 1 << 10
	maxData    = 512 << 20
)

// ErrDamaged is the error for a backup that is not whole.
var ErrDamaged = errors.New("the backup is cut short or damaged: use another")

// header is what a data directory has besides its store.
type header struct {
	Node string `json:"node"`
	Key  []byte `json:"key"`
}

type writer struct {
	out *bufio.Writer // keeps its first error for Flush
	sum hash.Hash
}

func newWriter(w io.Writer) *writer {
	bw := &writer{bufio.NewWriter(w), sha256.New()}
	_ = bw.write(append([]byte(magic), format)) // it is only buffered
	return bw
}

func (w *writer) write(p []byte) error {
	w.sum.Write(p)
	_, err := w.out.Write(p)
	return err
}

func (w *writer) entry(name string, data []byte) error {
	head := binary.BigEndian.AppendUint32(nil, uint32(len(name)))
	head = binary.BigEndian.AppendUint32(head, uint32(len(data)))
	if err := w.write(append(head, name...)); err != nil {
		return err
	}
	return w.write(data)
}

func (w *writer) finish() error {
	if err := w.entry("", nil); err != nil {
		return err
	}
	if _, err := w.out.Write(w.sum.Sum(nil)); err != nil {
		return err
	}
	return w.out.Flush()
}

type reader struct {
	in  io.Reader
	sum hash.Hash
}

func newReader(r io.Reader) (*reader, error) {
	br := &reader{bufio.NewReader(r), sha256.New()}
	start, err := br.read(len(magic) + 1)
	switch {
	case err != nil:
		return nil, err
	case string(start[:len(magic)]) != magic:
		return nil, errors.New("this is not a backup: name a file that `torpor backup` wrote")
	case start[len(magic)] > format:
		return nil, errors.New("the backup is from a newer Torpor: upgrade this one")
	}
	return br, nil
}

// read takes no more memory than there is input, whatever a damaged length says.
func (r *reader) read(n int) ([]byte, error) {
	var buf bytes.Buffer
	if _, err := io.CopyN(&buf, r.in, int64(n)); errors.Is(err, io.EOF) {
		return nil, ErrDamaged
	} else if err != nil {
		return nil, fmt.Errorf("reading the backup: %w", err)
	}
	r.sum.Write(buf.Bytes())
	return buf.Bytes(), nil
}

// entry returns io.EOF at the end of a backup that is whole. Until then, nothing is to be believed.
func (r *reader) entry() (name string, data []byte, err error) {
	head, err := r.read(8)
	if err != nil {
		return "", nil, err
	}
	nameLen, dataLen := int(binary.BigEndian.Uint32(head)), int(binary.BigEndian.Uint32(head[4:]))
	if nameLen > maxName || dataLen > maxData {
		return "", nil, ErrDamaged
	}
	if nameLen == 0 {
		return "", nil, r.finish()
	}
	both, err := r.read(nameLen + dataLen)
	if err != nil {
		return "", nil, err
	}
	return string(both[:nameLen]), both[nameLen:], nil
}

func (r *reader) finish() error {
	rest, err := io.ReadAll(io.LimitReader(r.in, sha256.Size+1))
	if err != nil {
		return fmt.Errorf("reading the backup: %w", err)
	}
	if !bytes.Equal(rest, r.sum.Sum(nil)) {
		return ErrDamaged
	}
	return io.EOF
}
