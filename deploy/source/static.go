package source

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"torpor/app"
)

// httpd serves the directory $1. Its configuration adds the types that busybox lacks.
const httpd = `printf '%s\n' .js:text/javascript .mjs:text/javascript .json:application/json .svg:image/svg+xml .wasm:application/wasm .webp:image/webp .ico:image/x-icon .woff2:font/woff2 .pdf:application/pdf .xml:application/xml >/tmp/httpd.conf; exec busybox httpd -f -p "$PORT" -h "$1" -c /tmp/httpd.conf`

const wellKnown = ".well-known"

// serveStatic serves Config.Static. Its dotfiles cannot be served because they are not there.
func (t *Template) serveStatic() error {
	c := &t.plan.Config
	dir := path.Clean(c.Static)
	if c.Image != "" || c.Dockerfile != "" {
		return errors.New("static is served by busybox: use packages in place of image or dockerfile")
	}
	if len(c.Packages) > 0 {
		c.Packages = append(c.Packages, "busybox")
	}
	served := path.Join(app.Dir, dir)
	c.Command = append(app.Shell(httpd), "httpd", served)
	if len(c.Build) > 0 {
		quoted := "'" + strings.ReplaceAll(served, "'", `'\''`) + "'"
		c.Build = append(c.Build, fmt.Sprintf(`find %s/ -mindepth 1 -name '.*' ! -name %s -prune -exec rm -rf {} +`, quoted, wellKnown))
		return nil
	}
	if t.first(dir) == "" {
		return fmt.Errorf("static names %q, which is not there: build the site first, or add build steps", dir)
	}
	prefix := dir + "/"
	if dir == "." {
		prefix = ""
	} else {
		t.site = dir
	}
	t.keep = func(name string) bool {
		inside, ok := strings.CutPrefix(name, prefix)
		if !ok {
			return strings.HasPrefix(prefix, name+"/")
		}
		return !slices.ContainsFunc(strings.Split(inside, "/"), func(part string) bool { return part[0] == '.' && part != wellKnown })
	}
	return nil
}
