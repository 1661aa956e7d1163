//go:build bench

package loadtest

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/app"
	"torpor/gateway/api/client"
	"torpor/internal/check"
	"torpor/internal/torportest"
	"torpor/internal/unixsock"
)

// addDependencies fills a template with files of 20 KB that do not compress.
func addDependencies(t *testing.T, dir string, files int) {
	random, content := rand.NewChaCha8([32]byte{byte(files), byte(files >> 8)}), make([]byte, 20_000)
	for i := range files {
		check.Get(random.Read(content))(t)
		sub := filepath.Join(dir, "deps", fmt.Sprint(i/50))
		check.OK(t, os.MkdirAll(sub, 0o755))
		torportest.WriteFile(t, sub, fmt.Sprint(i), string(content))
	}
}

func TestBenchRedeploy(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		tb := newTargets("Redeploys of the Node example after a one-line change, and rollbacks, by p50 (" + r.where() + ")")
		for _, files := range []int{0, scaled(t, 15_000)} {
			name, dir := fmt.Sprint("node-", files), t.TempDir()
			check.OK(t, os.CopyFS(dir, os.DirFS("../examples/node")))
			addDependencies(t, dir, files)
			first := timed(func() { r.Deploy(name, dir) })
			s, source := r.warm(name), string(check.Get(os.ReadFile(filepath.Join(dir, "server.js")))(t))
			wake := r.usualWake(s)
			var starts []float64
			for i := range scaled(t, 3) {
				boot := check.Get(s.boot(t.Context()))(t)
				starts = append(starts, boot.stages[len(boot.stages)-1].MS)
				r.keep(name, coldBoot, boot)
				version := fmt.Sprint("version ", i)
				torportest.WriteFile(t, dir, "server.js", strings.Replace(source, "`count:", "`"+version, 1))
				changed := r.untilAnswer(name, func() { r.Deploy(name, dir) })
				undone := r.untilAnswer(name, func() { check.Get(r.api.Rollback(t.Context(), name, "", io.Discard))(t) })
				if !strings.HasPrefix(changed.body, version) || strings.HasPrefix(undone.body, version) {
					t.Fatalf("%s answered %q after its deploy, and %q after its rollback", version, changed.body, undone.body)
				}
				r.keep(name, "redeploy", changed)
				r.keep(name, "rollback", undone)
			}
			label, start := fmt.Sprintf("%d MB of dependencies: ", files/50), spread(starts).P50
			tb.info(label+"first deploy", FormatMS(first.ms())+" ms")
			tb.info(label+"cold boot, and the app's own start in it", FormatMS(r.p50(name, coldBoot))+" and "+FormatMS(start)+" ms")
			tb.atMost(label+"redeploy, less the app's own start", r.p50(name, "redeploy")-start, 2000, "ms")
			tb.ratio(label+"rollback ÷ wake from hibernated", r.p50(name, "rollback"), wake, 3)
			check.OK(t, s.sleep(t.Context(), app.Hibernated))
		}
		publish(t, tb)
	})
}

// commands are run in this order, in which each undoes or can follow those before. Each makes
// the API calls of its name. The words in capitals stand for values.
const commands = `version
doctor
list
list --state running
status APP
events APP
logs APP
logs APP --tail 10
releases APP
checkpoints APP
exec APP -- true
sleep APP --to paused
sleep APP
wake APP
sleep APP --to archived
checkpoint APP
restore APP FIRST
checkpoints APP --rm FIRST
fork APP APP-fork
create APP-new --from APP
rm APP-new
undelete APP-new
restart APP
volume list APP
volume export APP data TAR
volume import APP data TAR
volume grow APP data 2GiB
env set APP A=1
env list APP
env unset APP A
deploy DIR --name APP
rollback APP
volume rm APP-spare data
preview source APP APP
deploy DIR --name APP --preview branch
rm APP --preview branch
cron list APP
cron off APP
cron on APP
domain add APP APP.test
domain list APP
domain remove APP APP.test
port add APP 15432
port list APP
port remove APP 15432
allow APP 127.0.0.1:15433
disallow APP 127.0.0.1:15433
access APP private
share APP
access APP public
token create APP
token list
token revoke APP
node list
seeds list
seeds verify
seeds gc
rm APP`

// commandless are the API's calls that no command makes.
var commandless = []string{"/v1/info", "/v1/totals", "/v1/apps?limit=50", "/v1/openapi.yaml", "/metrics"}

func TestBenchCommands(t *testing.T) {
	eachVMM(t, func(t *testing.T, r *rig) {
		sleeper := r.counter("sleeper", "")
		apps, files, checkpoints, lines := scaled(t, 100), scaled(t, 1000), scaled(t, 5), scaled(t, 10_000)
		for _, size := range []struct {
			name         string
			times, added int
		}{{"usual", 1, apps}, {"tenfold", 10, 9 * apps}} {
			r.forkMany(sleeper, size.name+"-", size.added)
			r.timeCommands(size.name, size.times*files, size.times*checkpoints, size.times*lines)
		}
		tb := newTable(fmt.Sprintf("Commands, in ms. Usual: %d apps, %d files of 20 KB, %d checkpoints, %d log lines, and a tenth of the files in a volume (%s)",
			apps, files, checkpoints, lines, r.where()), "", "usual", "ten times that", "÷")
		for _, s := range r.series() {
			if large := r.p50("tenfold", s.Name); s.Group == "usual" {
				tb.row("`"+s.Name+"`", FormatMS(s.P50), FormatMS(large), fmt.Sprintf("%.1f", large/s.P50))
			}
		}
		publish(t, tb)
	})
}

func (r *rig) timeCommands(name string, files, checkpoints, lines int) {
	t := r.t
	const volume = "[[volumes]]\nname = \"data\"\npath = \"/data\"\nsize = \"1GiB\"\n"
	dir := torportest.Template(t, "memory = \"256MiB\"\n"+volume)
	addDependencies(t, dir, files)
	r.keep(name, "deploy DIR, the first", timed(func() { r.Deploy(name, dir) }))
	r.Run("create", name+"-spare", "--from", name)
	r.Get(name+"-spare", "/")
	r.Deploy(name+"-spare", torportest.Template(t, "")) // leaves it a volume that it does not mount
	r.Run("sleep", name+"-spare")
	r.shell(name, "cp -r /app/deps/*0 /data")
	const batch = 500
	for range lines / batch {
		r.Get(name, "/log/"+strings.Repeat("a-line-of-the-log%0A", batch-1)+"last")
	}
	first := r.checkpoint(name).ID
	for range checkpoints - 1 {
		r.shell(name, "date >>/data/changes")
		r.checkpoint(name)
	}
	torportest.WriteFile(t, dir, "changed", "one line\n")

	values := strings.NewReplacer("APP", name, "DIR", dir, "FIRST", first, "TAR", filepath.Join(t.TempDir(), "data.tar"))
	for line := range strings.SplitSeq(commands, "\n") {
		r.keep(name, line, timed(func() { r.Run(strings.Fields(values.Replace(line))...) }))
	}
	socket := newTransport(func(ctx context.Context, _, _ string) (net.Conn, error) {
		return unixsock.Dial(ctx, filepath.Join(r.Data, client.SocketName))
	})
	defer socket.CloseIdleConnections()
	for _, path := range commandless {
		r.keep(name, http.MethodGet+" "+path, timed(func() { check.Get(get(t.Context(), socket, "http://torpor"+path))(t) }))
	}
}
