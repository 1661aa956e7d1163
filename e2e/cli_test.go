package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

// TestCLI shares one server and one seed, since a boot is what costs.
func TestCLI(t *testing.T) {
	t.Parallel()
	s := torportest.Start(t)
	deployed := s.Deploy("base", torportest.Template(t, "[[cron]]\nschedule = \"0 3 1 1 *\"\ncommand = \"true\""))
	check.Equal(t, "the URL", deployed.URL, s.URL("base", ""))
	for name, test := range map[string]func(*testing.T, *torportest.Server, string){
		"sleep": cliSleepsAndWakes, "exec": cliExecPassesStreamsAndStatus, "tty": cliExecHasATerminal, "copies": cliCheckpointsAndForks,
		"rm": cliRemovesAndUndeletes, "settings": cliSettingsTakeEffect, "remote": cliWorksRemotely, "store": cliChecksTheStore,
	} {
		t.Run(name, func(t *testing.T) {
			s := s.In(t)
			check.Equal(t, "the generation", torportest.JSON[client.App](s, "create", name, "--from", "base").Generation, deployed.Generation)
			test(t, s, name)
		})
	}
}

func cliSleepsAndWakes(t *testing.T, s *torportest.Server, name string) {
	for i, state := range []app.State{app.Paused, app.Hibernated, app.Archived} {
		s.Run("wake", name)
		check.Equal(t, "the state", torportest.JSON[client.App](s, "sleep", name, "--to", string(state)).State, state)
		check.Equal(t, "Torpor-Wake", s.Expect(name, "/", fmt.Sprint(i+1)).Wake(), string(state))
	}
	if events := torportest.JSON[[]app.Event](s, "events", name); !slices.ContainsFunc(events, func(e app.Event) bool { return e.Wake != nil && len(e.Wake.Stages) > 0 }) {
		t.Errorf("no wake has stages in %+v", events)
	}
	s.Get(name, "/log/last%20words")
	check.Equal(t, "the output", s.Run("sleep", name), name+" is hibernated\n")
	check.Equal(t, "the log", s.Run("logs", name, "--tail", "1"), "app: last words\n")
	lines := torportest.JSON[[]map[string]string](s, "logs", name, "-n", "1")
	check.Equal(t, "the log as JSON", fmt.Sprint(lines), "[map[process:app text:last words]]")

	page, err := s.Client().List(t.Context(), client.Filter{Name: "SLEE", State: app.Hibernated, Limit: 5})
	check.OK(t, err)
	check.Equal(t, "the matches", page.Total, 1)
	totals, err := s.Client().Totals(t.Context())
	check.OK(t, err)
	if totals.MemorySavedBytes < int64(128*app.MiB) || totals.DiskSavedBytes <= totals.DiskUsedBytes {
		t.Errorf("got %+v", totals)
	}
	check.Equal(t, "the completion", strings.Split(s.Run("__complete", "status", "sl"), "\n")[0], name+"\thibernated")
}

func cliExecPassesStreamsAndStatus(t *testing.T, s *torportest.Server, name string) {
	input := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input) // never fails
	cmd := s.Command("exec", name, "--", "sh", "-c", `cat; echo "$1" >&2; exit 7`, "sh", "a 'b' $c")
	cmd.Stdin = bytes.NewReader(input)
	if r := s.Finish(cmd); r != (torportest.Result{Stdout: string(input), Stderr: "a 'b' $c\n", Status: 7}) {
		t.Errorf("got %d bytes, %q and status %d", len(r.Stdout), r.Stderr, r.Status)
	}
	unread := s.Command("exec", name, "--", "echo", "done")
	unread.Stdin = bytes.NewReader(bytes.Repeat(input, 20))
	check.Equal(t, "a command that reads no input", s.Finish(unread), torportest.Result{Stdout: "done\n"})
	s.Refuse("nonesuch", "exec", name, "--", "nonesuch")
	s.Refuse("db", "exec", name, "--service", "db", "--", "true")

	abandoned := s.Command("exec", name, "--", "sleep", "1000")
	check.OK(t, abandoned.Start())
	sleeping := func() bool { return s.Try("exec", name, "--", "pidof", "sleep").Status == 0 }
	testenv.Eventually(t, "the command runs", sleeping)
	_, _ = abandoned.Process.Kill(), abandoned.Wait()
	testenv.Eventually(t, "the command has gone with its caller", func() bool { return !sleeping() })
}

func cliExecHasATerminal(t *testing.T, s *torportest.Server, name string) {
	cmd := s.Command("exec", name, "--", "sh", "-c", `stty size; until [ "$(stty size)" = "50 120" ]; do sleep 0.1; done; echo resized; sleep 1000`)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
	check.OK(t, err)
	defer terminal.Close()
	expect := func(want string) {
		got := make([]byte, len(want))
		_, err := io.ReadFull(terminal, got)
		check.OK(t, err)
		check.Equal(t, "the output", string(got), want)
	}
	expect("30 100\r\n")
	check.OK(t, pty.Setsize(terminal, &pty.Winsize{Rows: 50, Cols: 120}))
	expect("resized\r\n")
	_, err = terminal.WriteString("\x03")
	check.OK(t, err)
	_ = cmd.Wait()
	check.Equal(t, "the status after Ctrl-C", cmd.ProcessState.ExitCode(), 130)
}

func cliCheckpointsAndForks(t *testing.T, s *torportest.Server, name string) {
	s.Expect(name, "/", "1")
	checkpoint := torportest.JSON[app.Checkpoint](s, "checkpoint", name)
	s.Expect(name, "/", "2")
	check.Equal(t, "the output", s.Run("fork", name, "twin"), s.URL("twin", "\n"))
	s.Refuse("twin", "fork", name, "twin")
	s.Run("restore", name, checkpoint.ID)
	s.Expect(name, "/", "2")
	s.Expect("twin", "/", "3")
	check.Equal(t, "the fork's cron", torportest.JSON[client.Settings](s, "cron", "list", "twin").CronOn, false)
	check.Equal(t, "cron", s.Run("cron", "on", "twin"), "Cron is on\n0 3 1 1 *  true\n")
	check.Equal(t, "whether it is listed", strings.Contains(s.Run("checkpoints", name), checkpoint.ID), true)
	check.Equal(t, "whether it is still listed", strings.Contains(s.Run("checkpoints", name, "--rm", checkpoint.ID), checkpoint.ID+" "), false)
}

func cliRemovesAndUndeletes(t *testing.T, s *torportest.Server, name string) {
	s.Put(name, "/files/app/kept", "precious")
	s.Refuse("--preview is empty", "rm", name, "--preview", "")
	s.Refuse("has no preview", "rm", name, "--preview", "pr-1")
	s.Run("rm", name)
	check.Equal(t, "the status", s.Do(http.MethodGet, name, "/", "").Status, http.StatusNotFound)
	s.Refuse("there is no app named", "status", name)
	check.Equal(t, "the removed app", torportest.JSON[[]client.App](s, "list", "--removed")[0].Name, name)
	s.Run("create", name, "--from", "base")
	s.Refuse("--as", "undelete", name)
	s.Run("undelete", name, "--as", "back")
	s.Expect("back", "/files/app/kept", "precious")
}

func cliSettingsTakeEffect(t *testing.T, s *torportest.Server, name string) {
	check.Equal(t, "the domains", s.Run("domain", "add", name, "Shop.Example"), "shop.example\n")
	s.Expect("shop.example", "/", "1")
	s.Run("domain", "remove", name, "shop.example")
	check.Equal(t, "the status", s.Do(http.MethodGet, "shop.example", "/", "").Status, http.StatusNotFound)

	listen := torportest.JSON[client.Settings](s, "port", "add", name, "0", "8080").Ports[0].Listen.String()
	raw := *s
	raw.Addr = listen
	answers := func() bool {
		res, err := raw.Send(http.MethodGet, "any.example", "/healthz", nil)
		return err == nil && res.Body == "ok"
	}
	testenv.Eventually(t, "the port answers", answers)
	s.Run("port", "remove", name, listen)
	testenv.Eventually(t, "the port is closed", func() bool { return !answers() })

	check.Equal(t, "the allowed", s.Run("allow", name, "127.0.0.1:5432"), "127.0.0.1:5432\n")
	check.Equal(t, "the allowed", s.Run("disallow", name, "127.0.0.1:5432"), "")

	password := s.Command("access", name, "password")
	password.Stdin = strings.NewReader("open sesame\r\n")
	check.Equal(t, "the result", s.Finish(password), torportest.Result{Stdout: "password\n"})
	link := s.Run("share", name, "--ttl", "1h")
	check.Equal(t, "whether a stranger is admitted", admits(t, s, s.URL(name, "/")), false)
	check.Equal(t, "whether the link admits", admits(t, s, link), true)
	s.Run("access", name, "private")
	check.Equal(t, "whether the revoked link admits", admits(t, s, link), false)
	s.Run("access", name, "public")
	s.Get(name, "/")
}

// admits visits a link as a browser would.
func admits(t *testing.T, s *torportest.Server, link string) bool {
	browser := s.HTTP()
	browser.CheckRedirect = nil
	browser.Jar, _ = cookiejar.New(nil) // never fails
	res, err := browser.Get(strings.TrimSpace(link))
	check.OK(t, err)
	res.Body.Close()
	return res.StatusCode == http.StatusOK
}

// remotely returns the server as a client with a new token sees it.
func remotely(s *torportest.Server, create ...string) *torportest.Server {
	remote := *s
	remote.Env = []string{"TORPOR_SERVER=" + s.URL("torpor", ""), "TORPOR_TOKEN=" + s.Run(append([]string{"token", "create"}, create...)...)}
	return &remote
}

func cliWorksRemotely(t *testing.T, s *torportest.Server, name string) {
	remote := remotely(s, "laptop")
	check.Equal(t, "the output", remote.Run("exec", name, "--", "cat", "/run/torpor/app"), name)
	check.Equal(t, "the status without a token", s.Do(http.MethodGet, "torpor", "/metrics", "").Status, http.StatusUnauthorized)
	check.Equal(t, "the token's name", torportest.JSON[[]client.Token](remote, "token", "list")[0].Name, "laptop")
	s.Run("token", "revoke", "laptop")
	remote.Refuse("revoked", "list")
	remote.Run("list", "--data", s.Data)
}

func cliChecksTheStore(t *testing.T, s *torportest.Server, name string) {
	check.Equal(t, "the template", torportest.JSON[client.Seeds](s, "seeds", "list").Templates[0].Name, "base")
	s.Run("seeds", "gc")
	if report := torportest.JSON[client.StoreReport](s, "seeds", "verify"); report.Packs == 0 || len(report.Problems) > 0 {
		t.Errorf("got %+v", report)
	}
	s.Expect(name, "/", "1")
	s.Refuse("no template", "create", "other", "--from", "nonesuch")
}

func TestCLIChangesVariablesAndReleases(t *testing.T) {
	t.Parallel()
	const awkward = "a=b, \"c\" $d #é\nf"
	s, dir := torportest.Start(t), torportest.Template(t, "")
	envFile := torportest.WriteFile(t, t.TempDir(), ".env", "\ufeffexport A=file\r\nB=file\r\n")
	first := s.Deploy("shop", dir, "--env-file", envFile, "--env", "B="+awkward)
	s.Expect("shop", "/env/A", "file")
	s.Expect("shop", "/env/B", awkward)
	torportest.WriteFile(t, dir, "version", "2")
	s.Deploy("shop", dir)
	s.Expect("shop", "/files/app/version", "2")
	check.Equal(t, "the generation", torportest.JSON[client.App](s, "rollback", "shop").Generation, first.Generation)

	s.Refuse("not UTF-8", "env", "set", "shop", "C=\xff")
	s.Run("env", "unset", "shop", "A")
	s.Expect("shop", "/env/A", "")
	check.Equal(t, "the variables", s.Run("env", "list", "shop"), "B\n")
	releases := torportest.JSON[[]client.Release](s, "releases", "shop")
	if len(releases) != 4 || !releases[3].Live || releases[0].Live {
		t.Errorf("got %+v", releases)
	}
}

func TestCLIManagesVolumesAndPreviews(t *testing.T) {
	t.Parallel()
	s, dir := torportest.Start(t), torportest.Template(t, "[[volumes]]\nname = \"data\"\npath = \"/data\"\nsize = \"64MiB\"")
	s.Deploy("shop", dir)
	s.Put("shop", "/files/data/orders", "exported")
	tar := filepath.Join(t.TempDir(), "data.tar")
	s.Run("volume", "export", "shop", "data", tar)
	s.Refuse("nonesuch", "volume", "export", "shop", "nonesuch", tar)
	s.Put("shop", "/files/data/orders", "overwritten")
	s.Run("volume", "import", "shop", "data", tar)
	check.Equal(t, "the size", torportest.JSON[[]app.VolumeStatus](s, "volume", "grow", "shop", "data", "128MiB")[0].Size, 128*app.MiB)
	s.Refuse("data", "volume", "rm", "shop", "data")
	s.Expect("shop", "/files/data/orders", "exported")

	s.Run("preview", "source", "shop", "shop")
	s.Run("env", "set", "shop", "--previews", "PAYMENTS=sandbox")
	ci := remotely(s, "ci", "--previews-of", "shop")
	ci.Refuse("only deploy, see and remove previews", "deploy", dir, "--name", "shop")
	ci.Refuse("only deploy, see and remove previews", "deploy", dir, "--name", "shop", "--preview", "x", "--allow", "10.0.0.5:5432")
	link := ci.Run("deploy", dir, "--name", "shop", "--preview", "feat/Login", "--ttl", "72h")
	previews := torportest.JSON[[]client.App](ci, "list")
	if len(previews) != 1 || previews[0].PreviewOf != "shop" {
		t.Fatalf("the token sees %+v", previews)
	}
	check.Equal(t, "whether a stranger is admitted", admits(t, s, previews[0].URL), false)
	check.Equal(t, "whether the link admits", admits(t, s, link), true)
	check.Equal(t, "the preview's data", s.Run("exec", previews[0].Name, "--", "sh", "-c", "cat /data/orders; echo \" $PAYMENTS\""), "exported sandbox\n")
	ci.Run("logs", previews[0].Name)
	ci.Refuse("there is no app named", "rm", "shop")
	ci.Run("rm", "shop", "--preview", "feat/Login")
	check.Equal(t, "the number of apps", len(torportest.JSON[[]client.App](s, "list")), 1)
}
