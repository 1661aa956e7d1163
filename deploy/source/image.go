package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"torpor/app"
)

var guestPlatform = v1.Platform{OS: "linux", Architecture: "amd64"}

// loadImages resolves each image now, so that a tag that has moved gives the new content.
func (t *Template) loadImages(ctx context.Context) error {
	refs := imageRefs(&t.plan.Config)
	t.plan.Images = make(map[string]Image, len(refs))
	for _, root := range slices.Sorted(maps.Keys(refs)) {
		ref := refs[root]
		if root == app.RootFile && t.plan.Config.Dockerfile != "" {
			archive, err := t.buildDockerfile(ctx)
			if err != nil {
				return err
			}
			ref = "docker-archive:" + archive
		}
		image, err := t.loadImage(ctx, ref)
		if err != nil {
			return fmt.Errorf("image %s: %w", refs[root], err)
		}
		t.plan.Images[root] = image
	}
	return nil
}

func (t *Template) loadImage(ctx context.Context, ref string) (Image, error) {
	var image v1.Image
	var err error
	transport, location, _ := strings.Cut(ref, ":")
	addLayers := t.addStoredLayers
	switch transport {
	case "oci":
		dir, tag, _ := strings.Cut(location, ":")
		image, err = fromLayout(t.localImage(dir), tag)
	case "docker-archive":
		image, err = tarball.ImageFromPath(t.localImage(location), nil)
		addLayers = t.addPlainLayers
	default:
		t.say("Resolving %s", ref)
		image, err = fromRegistry(ctx, strings.TrimPrefix(ref, "docker://"))
	}
	if err != nil {
		return Image{}, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return Image{}, err
	}
	if config.Architecture != "" && config.Architecture != guestPlatform.Architecture || config.OS != "" && config.OS != guestPlatform.OS {
		return Image{}, fmt.Errorf("it is for %s/%s: build it with --platform %s", config.OS, config.Architecture, guestPlatform)
	}
	described := describe(config.Config)
	described.Layers, err = addLayers(image)
	return described, err
}

// localImage returns the path of a layout or archive, and keeps it out of the app's files.
func (t *Template) localImage(location string) string {
	full := t.path(location)
	if inside, err := filepath.Rel(t.dir, full); err == nil && filepath.IsLocal(inside) {
		t.omit = append(t.omit, "/"+literal(inside))
	}
	return full
}

func fromRegistry(ctx context.Context, text string) (v1.Image, error) {
	ref, err := name.ParseReference(text)
	if err != nil {
		return nil, fmt.Errorf(`%w: write it like "node:22-slim", "oci:PATH" or "docker-archive:PATH"`, err)
	}
	image, err := remote.Image(ref, remote.WithContext(ctx), remote.WithPlatform(guestPlatform), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return nil, fmt.Errorf("check the name and tag, and for a private image run `docker login %s`: %w", ref.Context().RegistryStr(), err)
	}
	return image, nil
}

func fromLayout(dir, tag string) (v1.Image, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, fmt.Errorf("it is no OCI layout: %w", err)
	}
	return pickImage(index, tag)
}

func pickImage(index v1.ImageIndex, tag string) (v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	fitting := slices.DeleteFunc(slices.Clone(manifest.Manifests), func(d v1.Descriptor) bool {
		return d.Platform != nil && !d.Platform.Satisfies(guestPlatform) || tag != "" && d.Annotations["org.opencontainers.image.ref.name"] != tag
	})
	fitting = slices.CompactFunc(fitting, func(a, b v1.Descriptor) bool { return a.Digest == b.Digest })
	if len(fitting) != 1 {
		return nil, fmt.Errorf("the layout has %d such images for %s: name one, as oci:PATH:TAG", len(fitting), guestPlatform)
	}
	if !fitting[0].MediaType.IsIndex() {
		return index.Image(fitting[0].Digest)
	}
	inner, err := index.ImageIndex(fitting[0].Digest)
	if err != nil {
		return nil, err
	}
	return pickImage(inner, "")
}

// addStoredLayers offers the layers as a registry or layout keeps them.
func (t *Template) addStoredLayers(image v1.Image) (digests []string, err error) {
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	total := int64(0)
	for _, layer := range manifest.Layers {
		if total += layer.Size; total > int64(MaxUpload) {
			return nil, fmt.Errorf("its layers are over the limit of %s: make it smaller, and put data in a volume", MaxUpload)
		}
		digests = append(digests, layer.Digest.Hex)
		t.blobs[layer.Digest.Hex] = func() (io.ReadCloser, error) {
			t.say("Sending layer %.12s (%s)", layer.Digest.Hex, app.Size(layer.Size))
			return openLayer(image.LayerByDigest, layer.Digest, v1.Layer.Compressed)
		}
	}
	return digests, nil
}

// addPlainLayers offers an archive's layers uncompressed, as only then are their digests known
// without reading them.
func (t *Template) addPlainLayers(image v1.Image) (digests []string, err error) {
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	for _, id := range config.RootFS.DiffIDs {
		digests = append(digests, id.Hex)
		t.blobs[id.Hex] = func() (io.ReadCloser, error) { return openLayer(image.LayerByDiffID, id, v1.Layer.Uncompressed) }
	}
	return digests, nil
}

func openLayer(find func(v1.Hash) (v1.Layer, error), hash v1.Hash, open func(v1.Layer) (io.ReadCloser, error)) (io.ReadCloser, error) {
	layer, err := find(hash)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the image lacks its layer %s", hash), err)
	}
	return open(layer)
}

func describe(c v1.Config) Image {
	image := Image{
		Env: c.Env, Entrypoint: c.Entrypoint, Cmd: c.Cmd, User: c.User, Workdir: c.WorkingDir,
		Volumes: slices.Sorted(maps.Keys(c.Volumes)),
	}
	for exposed := range c.ExposedPorts {
		if port, err := strconv.Atoi(strings.TrimSuffix(exposed, "/tcp")); err == nil {
			image.Ports = append(image.Ports, port)
		}
	}
	slices.Sort(image.Ports)
	return image
}
