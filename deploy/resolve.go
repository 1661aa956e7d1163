package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"torpor/app"
	"torpor/deploy/source"
)

// debian stands in for the image of a Debian base. The VM is the app's own, so pip may install
// beside apt.
var debian = source.Image{Env: []string{"LANG=C.UTF-8", "PIP_BREAK_SYSTEM_PACKAGES=1"}}

// resolve returns the configuration of a release. torpor.toml comes first, then the images'
// settings, then the defaults.
func resolve(plan *source.Plan) (app.Config, error) {
	c := plan.Config
	imageOf := func(root string, packages []string) source.Image {
		if len(packages) > 0 {
			return debian
		}
		return plan.Images[root]
	}
	image := imageOf(app.RootFile, c.Packages)
	c.Command = command(image, c.Command)
	c.Env = environment(image, c.Env)
	c.User, c.Workdir = cmp.Or(c.User, image.User), cmp.Or(c.Workdir, workdir(image))
	if c.Workdir == "" && c.Dockerfile != "" {
		c.Workdir = "/"
	}
	c.Port = cmp.Or(c.Port, exposedPort(image))
	c.Volumes = withImageVolumes(c.Volumes, image, "")
	if len(c.Command) == 0 {
		return c, invalid("there is nothing to run: set command in torpor.toml, or give the image a CMD")
	}

	c.Services = slices.Clone(c.Services)
	for i := range c.Services {
		s := &c.Services[i]
		own := source.Image{Env: image.Env, User: c.User}
		if s.File() != app.RootFile {
			own = imageOf(s.File(), s.Packages)
		}
		s.Command = command(own, s.Command)
		s.Env = environment(own, s.Env)
		s.User, s.Workdir = cmp.Or(s.User, own.User), cmp.Or(s.Workdir, workdir(own))
		if s.Port == 0 && len(own.Ports) > 0 {
			s.Port = own.Ports[0]
		}
		s.Volumes = withImageVolumes(s.Volumes, own, s.Name+"-")
		if len(s.Command) == 0 {
			return c, invalid("service %s has nothing to run: its image has no CMD, so give it a command", s.Name)
		}
	}
	c.ApplyDefaults()
	return c, c.Validate()
}

// command takes the place of CMD and keeps ENTRYPOINT, as with `docker run IMAGE COMMAND`.
func command(image source.Image, given app.Command) app.Command {
	if len(given) == 0 {
		given = image.Cmd
	}
	return slices.Concat(image.Entrypoint, given)
}

func environment(image source.Image, given map[string]string) map[string]string {
	env := map[string]string{"PATH": source.SearchPath}
	for _, pair := range image.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			env[name] = value
		}
	}
	maps.Copy(env, given)
	return env
}

func workdir(image source.Image) string {
	if dir := path.Join("/", image.Workdir); dir != "/" {
		return dir
	}
	return ""
}

// exposedPort picks the likeliest of an image's ports to speak HTTP.
func exposedPort(image source.Image) int {
	for _, port := range slices.Concat([]int{8080, 80, 3000, 8000, 5000}, image.Ports) {
		if slices.Contains(image.Ports, port) {
			return port
		}
	}
	return 0
}

// withImageVolumes adds each VOLUME that no declared volume covers. Its name comes from its
// path alone, so that every deploy finds the same data.
func withImageVolumes(declared []app.Volume, image source.Image, prefix string) []app.Volume {
	volumes := slices.Clone(declared)
	for i := range volumes {
		volumes[i].Path = path.Clean(volumes[i].Path)
	}
	for _, dir := range image.Volumes {
		if dir = path.Join("/", dir); !inVolume(volumes, dir) {
			name := app.Slug(prefix+dir, 48)
			if name == "" || slices.ContainsFunc(volumes, func(v app.Volume) bool { return v.Name == name }) {
				name = app.Slug(fmt.Sprintf("%s-%.8s", name, digestOf(dir)), app.MaxName)
			}
			volumes = append(volumes, app.Volume{Name: name, Path: dir})
		}
	}
	return volumes
}

func inVolume(volumes []app.Volume, name string) bool {
	return slices.ContainsFunc(volumes, func(v app.Volume) bool { return strings.HasPrefix(name+"/", v.Path+"/") })
}
