package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
	"torpor/runtime/guest"
)

// TestDeploy shares one server, and so the disk of the busybox base.
func TestDeploy(t *testing.T) {
	s := torportest.Start(t)
	for name, test := range map[string]func(*testing.T, *torportest.Server, string){
		"load": deployUnderLoadFailsNoRequest, "broken": deployOfABrokenVersionKeepsTheOld, "env": deployGivesExactVariablesAndAContainersFiles,
		"site": deployOfAStaticSiteHidesDotfiles, "data": deployKeepsDataThroughRollbacksAndPreviews, "branches": deployOfPreviewsThatExpire,
		"image": deployOfAnImageIsAsUnderDocker, "dockerfile": deployOfADockerfile, "allowed": deployOfAnAppThatNeedsAPrivateAddressToStart,
		"copies": deployOfCopiesKeepsPrivacyAndWhatTheReleaseCommandMade,
	} {
		t.Run(name, func(t *testing.T) { test(t, s.In(t), name) })
	}
}

// inGuest runs a script with the busybox that every guest has.
func inGuest(s *torportest.Server, name, script string) string {
	return s.Run("exec", name, "--", "/run/torpor/busybox", "sh", "-ec", script)
}

func deployOfAnAppThatNeedsAPrivateAddressToStart(t *testing.T, s *torportest.Server, name string) {
	database := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "migrated") }))
	defer database.Close()
	address := database.Listener.Addr().String()
	dir := torportest.Template(t, fmt.Sprintf("release = 'wget -qO answer %s'", strings.Replace(address, "127.0.0.1", guest.Gateway, 1)))
	s.Deploy(name, dir, "--allow", address)
	s.Expect(name, "/files/app/answer", "migrated")
	s.Refuse("torpor allow", "deploy", dir, "--name", name, "--allow", "127.0.0.1:1")
}

func deployOfCopiesKeepsPrivacyAndWhatTheReleaseCommandMade(t *testing.T, s *torportest.Server, name string) {
	dir := torportest.Template(t, "release = 'echo $V > migrated'")
	s.Deploy(name, dir, "--env", "V=1")
	s.Deploy(name, dir, "--env", "V=2")
	s.Run("rollback", name)
	s.Expect(name, "/files/app/migrated", "2\n")
	s.Run("access", name, "private")
	s.Run("create", name+"-copy", "--from", name)
	check.Equal(t, "whether the copy is private", s.Status(name+"-copy").Private, true)
	check.Equal(t, "what the copy has", inGuest(s, name+"-copy", "cat migrated"), "2\n")
}

func deployUnderLoadFailsNoRequest(t *testing.T, s *torportest.Server, name string) {
	dir := torportest.Template(t, "")
	torportest.WriteFile(t, dir, "version", "old")
	s.Deploy(name, dir)

	// The old version has this request's start, and gets its end only after the switch.
	body, send := io.Pipe()
	open := make(chan string, 1)
	go func() {
		res, err := s.Send(http.MethodPost, name, "/echo", body)
		open <- fmt.Sprintln(res.Status, res.Body, err)
	}()
	_, _ = io.WriteString(send, "before,")
	testenv.Eventually(t, "the request is open", func() bool { return strings.Contains(s.Status(name).AwakeReason, "/echo") })

	var visitors sync.WaitGroup
	var switched atomic.Bool
	defer visitors.Wait()
	defer switched.Store(true)
	for range 2 {
		visitors.Go(func() {
			for !switched.Load() {
				if res, err := s.Send(http.MethodGet, name, "/files/app/version", nil); err != nil || res.Status != http.StatusOK {
					t.Errorf("a request failed: %+v, %v", res, err)
					return
				}
			}
		})
	}
	torportest.WriteFile(t, dir, "version", "new")
	s.Deploy(name, dir)
	s.Expect(name, "/files/app/version", "new")
	_, _ = io.WriteString(send, "after")
	check.OK(t, send.Close())
	check.Equal(t, "the open request's answer", <-open, "200 before,after <nil>\n")

	s.Run("rollback", name)
	s.Expect(name, "/files/app/version", "old")
}

func deployOfABrokenVersionKeepsTheOld(t *testing.T, s *torportest.Server, name string) {
	good := s.Deploy(name, torportest.Template(t, ""))
	s.Expect(name, "/", "1")
	for config, says := range map[string][]string{
		`command = "echo last words; exit 7"`:                     {"status 7", "last words"},
		`command = "echo growing; exec tail /dev/zero"`:           {"memory", "growing"},
		"command = \"exec httpd -f -p 9\"\nhealth.timeout = '5s'": {"port 8080", "open ports: 9"},
	} {
		r := s.Try("deploy", torportest.Template(t, config), "--name", name)
		if r.Status == 0 || slices.ContainsFunc(says, func(text string) bool { return !strings.Contains(r.Stderr, text) }) {
			t.Errorf("%s gave %+v, want a failure that says %q", config, r, says)
		}
	}
	s.Refuse("give --name "+name, "deploy", torportest.Template(t, "name = '"+name+"'"))
	s.Expect(name, "/", "2")
	check.Equal(t, "the generation", s.Status(name).Generation, good.Generation)
}

func deployGivesExactVariablesAndAContainersFiles(t *testing.T, s *torportest.Server, name string) {
	const awkward = "$HOME `id` \"it's\" # a=b\\\nsecond line: 日本語 "
	dir := torportest.Template(t, "[env]\nPLAIN = 'file'\nOVERRIDDEN = 'file'")
	file := torportest.WriteFile(t, dir, ".env", "\ufeff# comment\r\nexport OVERRIDDEN='pa$$ #1' # note\r\nLINES=\"a\r\nb\"\r\n")
	torportest.WriteFile(t, dir, ".gitignore", "*.log")
	torportest.WriteFile(t, dir, "debug.log", "")
	s.Deploy(name, dir, "--env-file", file, "--env", "AWKWARD="+awkward)
	s.Run("env", "set", name, "LATER="+awkward)
	for variable, want := range map[string]string{"PLAIN": "file", "OVERRIDDEN": "pa$$ #1", "LINES": "a\nb", "AWKWARD": awkward, "LATER": awkward} {
		s.Expect(name, "/env/"+variable, want)
	}
	if shown := s.Run("env", "list", name) + s.Run("events", name) + s.Log(); !strings.Contains(shown, "AWKWARD") || strings.Contains(shown, "日本語") {
		t.Errorf("a name is hidden or a value shown:\n%s", shown)
	}
	check.Equal(t, "what the app finds", inGuest(s, name, `ls -A; touch /dev/shm/a /tmp/a; echo stdout >/dev/stdout; wget -qO- localhost:8080/healthz; echo
		grep -c nameserver /etc/resolv.conf; grep -m1 BEGIN /etc/ssl/certs/ca-certificates.crt`),
		".gitignore\napp\nstdout\nok\n1\n-----BEGIN CERTIFICATE-----\n")
}

func deployOfAStaticSiteHidesDotfiles(t *testing.T, s *torportest.Server, name string) {
	dir := t.TempDir()
	check.OK(t, os.Mkdir(filepath.Join(dir, ".well-known"), 0o755))
	for _, file := range []string{"index.html", "main.mjs", ".htpasswd", ".well-known/security.txt"} {
		torportest.WriteFile(t, dir, file, file)
	}
	if r := s.Try("deploy", dir, "--name", name); r.Status != 0 || !strings.Contains(r.Stderr, "Detected a static site") {
		t.Fatalf("got %+v", r)
	}
	s.Expect(name, "/", "index.html")
	s.Expect(name, "/.well-known/security.txt", ".well-known/security.txt")
	check.Equal(t, "a module's type", s.Get(name, "/main.mjs").Header.Get("Content-Type"), "text/javascript")
	check.Equal(t, "a dotfile's status", s.Do(http.MethodGet, name, "/.htpasswd", "").Status, http.StatusNotFound)
}

func deployKeepsDataThroughRollbacksAndPreviews(t *testing.T, s *torportest.Server, name string) {
	const database, header = "/files/var/log/shop.db", "SQLite format 3\x00"
	withVolume := func(version string) string {
		dir := torportest.Template(t, "release = 'cat version >> /var/log/migrations'\n[[volumes]]\nname = 'data'\npath = '/var/log'\nsize = '64MiB'")
		torportest.WriteFile(t, dir, "version", version)
		return dir
	}
	s.Deploy(name, torportest.Template(t, ""), "--env", "SECRET=production")
	s.Put(name, database, header+"one row")
	s.Deploy(name, torportest.Template(t, ""), "--keep-data") // to a root disk again, where nothing writes to it
	s.Refuse("/var/log/shop.db", "deploy", withVolume("1"), "--name", name)
	s.Deploy(name, withVolume("1"), "--keep-data")
	s.Expect(name, database, header+"one row")

	s.Deploy(name, withVolume("2"))
	s.Put(name, database+"?nosync", header+"two rows")
	s.Run("rollback", name)
	s.Expect(name, "/files/app/version", "1")
	s.Expect(name, database, header+"two rows")
	s.Expect(name, "/files/var/log/migrations", "12")

	s.Run("preview", "source", name, name)
	preview := s.Deploy(name, withVolume("3"), "--preview", "pr-1")
	check.Equal(t, "the copy", inGuest(s, preview.Name, "cat /var/log/migrations /var/log/shop.db; echo $SECRET"), "123"+header+"two rows\n")
	s.Expect(name, "/files/var/log/migrations", "12")
	link, err := url.Parse(preview.Link)
	check.OK(t, err)
	if stranger, guest := s.Do(http.MethodGet, preview.Name, database, ""), s.Do(http.MethodGet, preview.Name, link.RequestURI(), ""); stranger.Status < 400 || guest.Status >= 400 {
		t.Errorf("a stranger gets %d, and the link %q gets %d", stranger.Status, preview.Link, guest.Status)
	}
}

func deployOfPreviewsThatExpire(t *testing.T, s *torportest.Server, name string) {
	dir := torportest.Template(t, "env = { PAYMENTS = 'live' }\npreview.env = { PAYMENTS = 'sandbox' }")
	s.Deploy(name, dir, "--env", "SECRET=production")
	s.Run("env", "set", name, "--previews", "SHARED=1", "DROPPED=1")
	variables := func(preview client.App) string {
		return inGuest(s, preview.Name, `echo "$PAYMENTS,$SECRET,$SHARED,$DROPPED,$OWN"`)
	}
	long := "機能/Login_Page-" + strings.Repeat("x", 200)
	first := s.Deploy(name, dir, "--preview", long, "--env", "OWN=1")
	s.Expect(first.Name, "/env/TORPOR_URL", first.URL)
	check.Equal(t, "the variables", variables(first), "sandbox,,1,1,1\n")

	s.Run("env", "unset", name, "--previews", "DROPPED")
	check.Equal(t, "the name", s.Deploy(name, dir, "--preview", long).Name, first.Name)
	check.Equal(t, "the variables", variables(first), "sandbox,,1,,1\n")
	s.Refuse("is a preview of", "deploy", dir, "--name", first.Name)

	missed := s.Deploy(name, dir, "--preview", strings.ToLower(long), "--ttl", "1s")
	testenv.Eventually(t, "the preview has expired", func() bool {
		_, err := s.Client().Status(t.Context(), missed.Name)
		return err != nil
	})
	check.Equal(t, "the previews left", len(torportest.JSON[[]app.Status](s, "list", "--previews-of", name)), 1)
	s.Run("rm", name, "--preview", long)
}
