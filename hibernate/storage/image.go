package storage

import (
	"maps"
	"slices"
	"time"

	"torpor/app"
	"torpor/seeds"
)

// Image is an app's memory and disks, with the release that they belong to.
type Image struct {
	ID      string          `json:"id"`
	Release app.Release     `json:"release"`
	Files   map[string]File `json:"files"`
	// Deployed is when the root disk was new.
	Deployed time.Time `json:"deployed"`
	// MarkIn is the manifest that holds the image's mark, until the image first runs here.
	MarkIn seeds.ID `json:"mark_in,omitempty"`
}

// File is an overlay: a file in the store, with local changes on top.
type File struct {
	Size     int64    `json:"size"`
	Base     seeds.ID `json:"base,omitempty"` // none: zeros
	BaseName string   `json:"base_name,omitempty"`
	// Line names the local layers, and is empty if there are none. Layer numbers are
	// comparable only within a line.
	Line string `json:"line,omitempty"`
	// Uploaded holds this file as it was at layer UploadedSeq, so an upload reads only what is newer.
	Uploaded    seeds.ID `json:"uploaded,omitempty"`
	UploadedSeq uint64   `json:"uploaded_seq,omitempty"`
}

func (f File) local() bool { return f.Line != "" }

// NewImage returns an image with no files.
func NewImage(release app.Release) *Image {
	return &Image{ID: app.NewID(), Release: release, Files: map[string]File{}, Deployed: time.Now()}
}

// Local reports whether any of the image is on this node's disk.
func (img *Image) Local() bool {
	for _, f := range img.Files {
		if f.local() {
			return true
		}
	}
	return false
}

// HasVolumes reports whether any of the image's files is a volume.
func (img *Image) HasVolumes() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(img.Files)), IsVolume)
}

// Copy returns the same description under a new ID. Local files have yet to be linked there.
func (img *Image) Copy() *Image {
	other := *img
	other.ID, other.Files = app.NewID(), maps.Clone(img.Files)
	return &other
}

// WithoutMemory describes the same image's disks alone.
func (img *Image) WithoutMemory() *Image {
	disks := *img
	disks.Files = maps.Clone(img.Files)
	delete(disks.Files, app.MemoryFile)
	return &disks
}

// InStore describes the image as manifest holds it, with nothing local.
func (img *Image) InStore(manifest seeds.ID) *Image {
	other := *img
	other.MarkIn, other.Files = manifest, map[string]File{}
	for name, f := range img.Files {
		other.Files[name] = File{Size: f.Size, Base: manifest, BaseName: name}
	}
	return &other
}

// manifests lists what the image needs from the store.
func (img *Image) manifests() []seeds.ID {
	ids := []seeds.ID{img.MarkIn, seeds.ID(img.Release.Generation)}
	for _, f := range img.Files {
		ids = append(ids, f.Base, f.Uploaded)
	}
	return ids
}
