// Package source is the client's half of a deploy: it turns a directory, a git URL or one
// file into a Plan, and sends the blobs of it that the server lacks.
package source

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"torpor/app"
)

// PlanVersion is the format of a Plan and of an upload.
const PlanVersion = 1

// The limits of one template.
const (
	MaxFiles  = 200_000
	MaxUpload = 8 * app.GiB // its files and its images' layers together
	maxLayers = 256
	maxPath   = 1024
)

// Plan describes a template. Contents are named by SHA256 and sent apart from it.
type Plan struct {
	Version int `json:"version"`
	// Config is torpor.toml with what was detected, and no defaults. Its Name is always set.
	Config app.Config `json:"config"`
	// Origin identifies the repository or directory.
	Origin string `json:"origin"`
	// Files go in app.Dir. A directory comes before what is in it.
	Files []File `json:"files,omitempty"`
	// Images are keyed by the root disk that each is the base of.
	Images map[string]Image `json:"images,omitempty"`
}

// File is a regular file if it has a SHA256, a symbolic link if it has a Link, or else a directory.
type File struct {
	Path       string `json:"path"`
	SHA256     string `json:"sha256,omitempty"`
	Size       int64  `json:"size,omitempty"`
	Executable bool   `json:"executable,omitempty"`
	Link       string `json:"link,omitempty"`
}

// IsDir reports whether f is a directory.
func (f File) IsDir() bool { return f.SHA256 == "" && f.Link == "" }

// Image is what a deploy uses of an OCI image.
type Image struct {
	// Layers are the SHA256s of tar files, lowest first; they may be compressed.
	Layers     []string `json:"layers"`
	Env        []string `json:"env,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	User       string   `json:"user,omitempty"`
	Workdir    string   `json:"workdir,omitempty"`
	Volumes    []string `json:"volumes,omitempty"`
	Ports      []int    `json:"ports,omitempty"` // TCP, ascending
}

// Request asks a server to deploy a plan whose blobs it has.
type Request struct {
	Plan Plan `json:"plan"`
	// Name is the main app's, also for a preview; it defaults to the plan's. NameGiven says
	// that a person typed it, and so may replace an app from another origin.
	Name      string `json:"name,omitempty"`
	NameGiven bool   `json:"name_given,omitempty"`
	// Preview is the branch or pull request, if this is one.
	Preview      string            `json:"preview,omitempty"`
	TTL          app.Duration      `json:"ttl,omitempty"`
	Env          map[string]string `json:"env,omitempty"`
	BuildArgs    map[string]string `json:"build_args,omitempty"`
	BuildSecrets map[string]string `json:"build_secrets,omitempty"`
	// Allow is the private addresses of an app that this deploy creates, which may need them to start.
	Allow []netip.AddrPort `json:"allow,omitempty"`
	// KeepData and DiscardData say what becomes of databases on the root disk that is replaced.
	KeepData    bool `json:"keep_data,omitempty"`
	DiscardData bool `json:"discard_data,omitempty"`
}

// Scope is the main app's name, under which the blobs are uploaded.
func (r *Request) Scope() string { return cmp.Or(r.Name, r.Plan.Config.Name) }

// AppName is the name of the app that the request makes or updates.
func (r *Request) AppName() string {
	if r.Preview != "" {
		return PreviewName(r.Scope(), r.Preview)
	}
	return r.Scope()
}

// Blobs lists the digests that the plan refers to, each once.
func (p Plan) Blobs() []string {
	var digests []string
	for _, f := range p.Files {
		if f.SHA256 != "" {
			digests = append(digests, f.SHA256)
		}
	}
	for _, image := range p.Images {
		digests = append(digests, image.Layers...)
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}

// IsDigest reports whether text is a SHA256 in hex, and so is safe as a file name.
func IsDigest(text string) bool {
	return len(text) == 64 && !strings.ContainsFunc(text, func(r rune) bool { return (r < '0' || r > '9') && (r < 'a' || r > 'f') })
}

// Validate checks all that a server relies on.
func (p Plan) Validate() error {
	if p.Version != PlanVersion {
		return app.Mark(app.ErrInvalid, fmt.Errorf("the client sent format %d and this server reads %d: use the same version of torpor on both", p.Version, PlanVersion))
	}
	if err := cmp.Or(p.Config.Validate(), p.checkFiles(), p.checkImages()); err != nil {
		return app.Mark(app.ErrInvalid, err)
	}
	return nil
}

var (
	errTooMany  = fmt.Errorf("the template has more than %d files: name dependencies and build outputs in .gitignore, and make them with `build`", MaxFiles)
	errTooLarge = fmt.Errorf("the template is larger than %s: name large files in .gitignore, and put data in a volume", MaxUpload)
)

func (p Plan) checkFiles() error {
	if len(p.Files) > MaxFiles {
		return errTooMany
	}
	isDir := make(map[string]bool, len(p.Files))
	total := int64(0)
	for _, f := range p.Files {
		_, repeated := isDir[f.Path]
		slash := strings.LastIndexByte(f.Path, '/')
		switch {
		case !fs.ValidPath(f.Path) || f.Path == "." || len(f.Path) > maxPath || len(f.Link) > maxPath || strings.ContainsRune(f.Path+f.Link, 0):
			return fmt.Errorf("the file name %.200q cannot be deployed: it must be UTF-8, inside the template, and at most %d bytes", f.Path, maxPath)
		case repeated || slash >= 0 && !isDir[f.Path[:slash]]:
			return fmt.Errorf("%q is listed twice, or not after its directory", f.Path)
		case f.Size < 0 || f.SHA256 != "" && (f.Link != "" || !IsDigest(f.SHA256)):
			return fmt.Errorf("%q has a malformed size or digest", f.Path)
		case f.Size > int64(MaxUpload)-total:
			return errTooLarge
		}
		isDir[f.Path] = f.IsDir()
		total += f.Size
	}
	return nil
}

func (p Plan) checkImages() error {
	wanted := imageRefs(&p.Config)
	if len(wanted) != len(p.Images) {
		return errors.New("the plan's images are not those that its configuration names")
	}
	for root, ref := range wanted {
		image, ok := p.Images[root]
		if !ok || len(image.Layers) > maxLayers || len(image.Volumes) > app.MaxDisks || slices.ContainsFunc(image.Layers, func(d string) bool { return !IsDigest(d) }) {
			return fmt.Errorf("the image %s is missing or malformed, or has more than %d layers or %d volumes", ref, maxLayers, app.MaxDisks)
		}
	}
	return nil
}

// imageRefs maps each root disk that is made from an image to the image, or to its Dockerfile.
func imageRefs(c *app.Config) map[string]string {
	refs := map[string]string{}
	if ref := cmp.Or(c.Image, c.Dockerfile); ref != "" {
		refs[app.RootFile] = ref
	}
	for _, s := range c.Services {
		if s.Image != "" {
			refs[s.File()] = s.Image
		}
	}
	return refs
}

// SearchPath is the PATH of a process whose image and configuration set none.
const SearchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
