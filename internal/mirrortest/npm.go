package mirrortest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"torpor/internal/check"
)

// manifest is a package.json.
type manifest map[string]json.RawMessage

// registry answers npm's questions about packages. It holds their manifests by name and version.
type registry map[string]map[string]manifest

// readRegistry describes the tarballs in dir, which are served under url.
func readRegistry(t *testing.T, dir, url string) registry {
	r := registry{}
	for _, file := range check.Get(os.ReadDir(dir))(t) {
		text := check.Get(exec.Command("tar", "-xzOf", filepath.Join(dir, file.Name()), "--wildcards", "--no-wildcards-match-slash", "*/package.json").Output())(t)
		var m manifest
		var id struct{ Name, Version string }
		check.OK(t, json.Unmarshal(text, &m))
		check.OK(t, json.Unmarshal(text, &id))
		m["dist"] = fmt.Appendf(nil, `{"tarball": %q}`, url+file.Name())
		if r[id.Name] == nil {
			r[id.Name] = map[string]manifest{}
		}
		r[id.Name][id.Version] = m
	}
	return r
}

func (r registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	name := req.PathValue("name")
	if r[name] == nil { // such as the optional ones for other platforms
		http.NotFound(w, req)
		return
	}
	_ = json.NewEncoder(w).Encode(struct {
		Name     string              `json:"name"`
		Versions map[string]manifest `json:"versions"`
	}{name, r[name]})
}
