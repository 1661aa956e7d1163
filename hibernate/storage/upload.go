package storage

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	"torpor/app"
	"torpor/overlay"
	"torpor/seeds"
)

// Upload is an image that the store holds.
type Upload struct {
	Manifest seeds.ID
	seqs     map[string]uint64 // the newest layer of each local file in it
}

// Put copies an image that no longer changes into the store, with its mark if it has one.
// Memory that could not be restored is left out.
func (d Dir) Put(ctx context.Context, img *Image, meta []byte, keep ...seeds.ID) (*Upload, error) {
	mark, err := d.markIfAny(ctx, img)
	if err != nil {
		return nil, err
	}
	if mark == nil || mark.Snapshot == nil {
		img = img.WithoutMemory()
	}
	fs, err := d.openLocal(ctx, img)
	if errors.Is(err, ErrMemory) {
		img, mark = img.WithoutMemory(), nil
		fs, err = d.openLocal(ctx, img)
	}
	if err != nil {
		return nil, err
	}
	defer fs.Close()
	up := &Upload{seqs: map[string]uint64{}}
	var sources []seeds.Source
	for _, name := range slices.Sorted(maps.Keys(img.Files)) {
		f := img.Files[name]
		src := seeds.Source{Name: name, Size: f.Size, Base: f.Base, BaseName: f.BaseName}
		if file := fs.open[name]; file != nil {
			if f.Uploaded != "" {
				src.Base, src.BaseName = f.Uploaded, name
			}
			src.Data, src.Changed, src.Zeros = file, storeExtents(file.Changed(f.UploadedSeq)), storeExtents(file.Zeros())
			up.seqs[name] = file.Seq()
		}
		if name == app.MemoryFile && mark != nil && mark.Snapshot != nil {
			src.Hot = storeExtents(mark.Snapshot.Hot)
		}
		sources = append(sources, src)
	}
	if mark != nil {
		data, err := mark.encode()
		if err != nil {
			return nil, err
		}
		whole := []seeds.Extent{{Len: int64(len(data))}}
		sources = append(sources, seeds.Source{Name: markName, Size: int64(len(data)), Data: bytes.NewReader(data), Changed: whole, Hot: whole})
	}
	up.Manifest, _, err = d.store.Put(ctx, seeds.Image{Files: sources, Meta: meta, Keep: keep})
	return up, err
}

func storeExtents(extents []overlay.Extent) []seeds.Extent {
	out := make([]seeds.Extent, len(extents))
	for i, e := range extents {
		out[i] = seeds.Extent(e)
	}
	return out
}

// Record notes that c was uploaded, so that later states of the same files upload only what is newer.
func (l *Ledger) Record(c *Checkpoint, up *Upload) {
	c.Stored, l.Published = up.Manifest, false
	if l.Live.ID == c.Of {
		l.Live.BuildOn(c.Image, up)
	}
	for _, later := range l.Checkpoints {
		if later.Of == c.Of && !later.Created.Before(c.Created) {
			later.Image.BuildOn(c.Image, up)
		}
	}
}

// BuildOn makes the next upload of img start from that of an earlier state of it.
func (img *Image) BuildOn(earlier *Image, up *Upload) {
	for name, seq := range up.seqs {
		if f, ok := img.Files[name]; ok && f.Line == earlier.Files[name].Line && seq >= f.UploadedSeq {
			f.Uploaded, f.UploadedSeq = up.Manifest, seq
			img.Files[name] = f
		}
	}
}

// ForgetUploads makes img depend on none of its earlier uploads, which no ref may have kept.
func (img *Image) ForgetUploads() {
	for name, f := range img.Files {
		f.Uploaded, f.UploadedSeq = "", 0
		img.Files[name] = f
	}
}
