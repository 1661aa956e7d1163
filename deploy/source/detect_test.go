package source

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testenv"
)

func TestDetect_SaysWhatItChose(t *testing.T) {
	for _, c := range []struct {
		tree          files
		says, uploads string
	}{
		{files{"package.json": `{"scripts": {"start": "node a.js"}}`}, `Node packages = ["nodejs"] command = ["/bin/sh", "-c", "node a.js"]`, "package.json"},
		{
			files{"package.json": "\ufeff" + `{"scripts": {"start": "next start", "build": "next build"}, "dependencies": {"next": "1"}}`, "package-lock.json": "", "node_modules/a": ""},
			`Node packages = ["nodejs", "npm"] build = ["npm ci --include=dev", "npm run build"] command = ["npm", "start"]`, "package-lock.json package.json",
		},
		{files{"package.json": `{"scripts": {"build": "vite build"}}`, "index.html": ""}, `Node packages = ["nodejs", "npm", "busybox"] build = ["npm run build", "find '/app/dist'/`, "index.html package.json"},
		{files{"requirements.txt": "Flask\ngunicorn", "app.py": "", "venv/x": ""}, `build = ["pip install -r requirements.txt"] command = ["gunicorn", "app:app"]`, "app.py requirements.txt"},
		{files{"requirements.txt": "gunicorn", "manage.py": "", "site/wsgi.py": ""}, `["gunicorn", "site.wsgi"]`, "manage.py requirements.txt site/wsgi.py"},
		{files{"Procfile": "# c\r\nWeb: python x.py $PORT\r\n", "requirements.txt": ""}, `Python with a Procfile packages = ["python3", "python-is-python3"] command = ["/bin/sh", "-c", "python x.py $PORT"]`, "Procfile requirements.txt"},
		{files{"go.mod": "module shop", "cmd/web/main.go": "package main\nfunc main() {}"}, `Go command = ["./bin/web"]`, "bin/web cmd/web/main.go go.mod"},
		{files{"index.html": "", ".htpasswd": "", "a/.secret/x": "", ".well-known/security.txt": "", ".well-known/.x": "", "torpor.toml": ""}, "a static site", ".well-known/security.txt index.html"},
		{files{"dist/index.html": "", "dist/.x": "", "src/a": "", ".gitignore": "dist"}, `"/app/dist"]`, "dist/index.html"},
		{files{"public/index.html": "", "public/backup.sql": "", ".gitignore": "*.sql"}, `"/app/public"]`, "public/index.html"},
		{files{"dist/index.html": "", "dist/a.js": "", ".gitignore": "dist/*"}, `"/app/dist"]`, "dist/a.js dist/index.html"},
		{files{"torpor.toml": `command = ["./server"]`, "server": "#!", "go.mod": "", ".gitignore": "server\n.gitignore"}, "", "go.mod server"},
	} {
		var said bytes.Buffer
		plan := prepare(t, Options{Path: c.tree.write(t, t.TempDir()), Progress: &said}).Plan()
		if got := strings.Join(strings.Fields(said.String()), " "); !strings.Contains(got, c.says) || names(plan) != c.uploads {
			t.Errorf("said %s\nwant %s\nuploads %s", got, c.says, names(plan))
		}
	}
}

func TestAnEnvFileIsNotUploaded(t *testing.T) {
	dir := files{"index.html": "", "conf/prod[1].env": "KEY=secret"}.write(t, t.TempDir())
	t.Chdir(dir)
	check.Equal(t, "the upload", names(prepare(t, Options{EnvFiles: []string{"conf/prod[1].env", "../elsewhere"}}).Plan()), "index.html")
}

func TestDetect_SaysWhatIsMissing(t *testing.T) {
	for want, tree := range map[string]files{
		"found nothing to run": {"README": ""},
		"no `web:` line":       {"Procfile": "worker: x"},
		"package.json: ":       {"package.json": "{"},
		"torpor.toml: line 1":  {"torpor.toml": "prot = 1"},
		"which is not there":   {"torpor.toml": `static = "dist"`},
		"go build failed":      {"go.mod": "module x", "main.go": "package main\nfunc main() { nope }"},
	} {
		if _, err := Prepare(t.Context(), Options{Path: tree.write(t, t.TempDir())}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The servers run on this machine here, from the files that would be uploaded.
func TestFunction_ServesItsHandler(t *testing.T) {
	port := 9000
	for name, code := range map[string]string{
		"modern.js":  `export default async (request) => new Response(request.method + " " + new URL(request.url).searchParams.get("q") + " " + await request.text(), {status: 201})`,
		"classic.js": `exports.handler = (req, res) => req.on("data", (body) => res.writeHead(201).end(req.method + " " + req.url.slice(-1) + " " + body))`,
		"hello.py":   "def handler(request):\n    return f\"{request.method} {request.query['q']} {request.body.decode()}\", 201",
		"hello.go": `package api
import ("fmt"; "io"; "net/http")
func Handler(w http.ResponseWriter, r *http.Request) { b, _ := io.ReadAll(r.Body); w.WriteHeader(201); fmt.Fprintf(w, "%s %s %s", r.Method, r.URL.Query().Get("q"), b) }`,
	} {
		port++
		t.Run(name, func(t *testing.T) {
			dir := files{name: code, "neighbour.txt": "", "requirements.txt": "x"}.write(t, t.TempDir())
			template := prepare(t, Options{Path: filepath.Join(dir, name)})
			plan, blobs, guest := template.Plan(), uploaded(t, template), t.TempDir()
			if strings.Contains(names(plan), ".txt") || plan.Config.Build != nil || !strings.HasPrefix(name, plan.Config.Name+".") {
				t.Errorf("got %+v", plan)
			}
			check.OK(t, os.Mkdir(filepath.Join(guest, ".torpor"), 0o700))
			for _, f := range plan.Files {
				if !f.IsDir() {
					check.OK(t, os.WriteFile(filepath.Join(guest, f.Path), blobs[f.SHA256], 0o700))
				}
			}
			argv := strings.Fields(strings.ReplaceAll(strings.Join(plan.Config.Command, " "), app.Dir+"/", guest+"/"))
			server := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
			server.Env, server.Stderr = append(os.Environ(), fmt.Sprint("PORT=", port)), os.Stderr
			check.OK(t, server.Start())
			t.Cleanup(func() { _ = server.Wait() })
			testenv.Eventually(t, "the function answers", func() bool {
				chunked := io.MultiReader(strings.NewReader("héllo"))
				response, err := http.Post(fmt.Sprintf("http://127.0.0.1:%d/?q=7", port), "text/plain", chunked)
				if err != nil {
					return false
				}
				defer response.Body.Close()
				if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusCreated || string(body) != "POST 7 héllo" {
					t.Errorf("got %d %q", response.StatusCode, body)
				}
				return true
			})
		})
	}
}
