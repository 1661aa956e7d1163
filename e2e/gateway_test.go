package e2e

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/torportest"
)

const protocolsConfig = `
[idle]
pause = "1s"

[[answers]]
user_agent = "go-http-client"
path = "/ping"
body = "pong"
`

func TestEveryProtocolWakesAnApp(t *testing.T) {
	t.Parallel()
	dir := torportest.Template(t, protocolsConfig)
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(dir, "protocols"), "torpor/e2e/testdata/protocols")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), t.Output()
	check.OK(t, build.Run())
	check.OK(t, os.Rename(filepath.Join(dir, "protocols"), filepath.Join(dir, "app")))
	server := torportest.Start(t)
	server.Deploy("all", dir)

	for _, c := range []struct {
		name  string
		visit func(*testing.T, *torportest.Server)
	}{
		{"HTTP1", visitByHTTP1}, {"HTTP2", visitByHTTP2}, {"WebSocket", visitByWebSocket},
		{"events", visitByEventStream}, {"gRPC", visitByGRPC}, {"TCP", visitByTCP}, {"nothing", visitWithoutWaking},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := server.In(t)
			s.Run("sleep", "all")
			c.visit(t, s)
		})
	}
}

func cameFromHibernation(t *testing.T, h http.Header) {
	t.Helper()
	check.Equal(t, "Torpor-Wake", h.Get("Torpor-Wake"), "hibernated")
	check.Equal(t, "Server-Timing has stages", strings.Count(h.Get("Server-Timing"), ";dur=") > 1, true)
}

// staysAwakeFor outwaits the app's idle time with a quiet connection open.
func staysAwakeFor(t *testing.T, s *torportest.Server, reason string) {
	t.Helper()
	time.Sleep(2500 * time.Millisecond)
	if got := s.Status("all"); got.State != app.Running || !strings.Contains(got.AwakeReason, reason) || strings.Contains(got.AwakeReason, "secret") {
		t.Errorf("the app is %s for %q, want it running for %q", got.State, got.AwakeReason, reason)
	}
}

func visitByHTTP1(t *testing.T, s *torportest.Server) {
	got := s.Do(http.MethodPost, "all", "/a%2Fb?x=%zz;y", strings.Repeat("x", 1<<20))
	cameFromHibernation(t, got.Header)
	check.Equal(t, "the answer", got.Body, "POST /a%2Fb?x=%zz;y 1048576")
}

func visitByHTTP2(t *testing.T, s *torportest.Server) {
	client := s.HTTP()
	transport := client.Transport.(*http.Transport)
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetUnencryptedHTTP2(true)
	res, err := client.Post(s.URL("all", "/two"), "text/plain", io.MultiReader(strings.NewReader("unsized")))
	check.OK(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	check.OK(t, err)
	cameFromHibernation(t, res.Header)
	check.Equal(t, "the answer", res.Proto+" "+string(body), "HTTP/2.0 POST /two 7")
}

func visitByWebSocket(t *testing.T, s *torportest.Server) {
	conn, res, err := websocket.Dial(t.Context(), s.URL("all", "/live?key=secret"), &websocket.DialOptions{HTTPClient: s.HTTP()}) //nolint:bodyclose // conn owns it
	check.OK(t, err)
	cameFromHibernation(t, res.Header)
	staysAwakeFor(t, s, "WebSocket /live")
	check.OK(t, conn.Write(t.Context(), websocket.MessageText, []byte("still there")))
	_, text, err := conn.Read(t.Context())
	check.OK(t, err)
	check.Equal(t, "the message", string(text), "STILL THERE")
	check.OK(t, conn.Close(websocket.StatusNormalClosure, ""))
	s.AwaitState("all", app.Paused)
}

func visitByEventStream(t *testing.T, s *torportest.Server) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL("all", "/events?key=secret"), nil)
	check.OK(t, err)
	req.Header.Set("Accept", "text/event-stream")
	res, err := s.HTTP().Do(req)
	check.OK(t, err)
	defer res.Body.Close()
	cameFromHibernation(t, res.Header)
	staysAwakeFor(t, s, "event stream /events")
	lines := bufio.NewScanner(res.Body)
	for _, event := range []string{"one", "two"} {
		s.Get("all", "/publish?"+event)
		lines.Scan()
		check.Equal(t, "the event", lines.Text(), "data: "+event)
		lines.Scan()
	}
}

func visitByGRPC(t *testing.T, s *torportest.Server) {
	conn, err := grpc.NewClient(s.Addr, grpc.WithAuthority("all.localhost"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check.OK(t, err)
	defer conn.Close()
	client := healthpb.NewHealthClient(conn)
	var header metadata.MD
	_, err = client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "none"}, grpc.Header(&header))
	check.Equal(t, "the status", status.Code(err), codes.NotFound)

	s.Run("sleep", "all") // under the open channel
	answer, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Header(&header))
	check.OK(t, err)
	check.Equal(t, "the answer", answer.Status, healthpb.HealthCheckResponse_SERVING)
	check.Equal(t, "torpor-wake", strings.Join(header["torpor-wake"], ","), "hibernated")
}

func visitByTCP(t *testing.T, s *torportest.Server) {
	const addr = "127.0.7.1:15432"
	s.Run("port", "add", "all", addr, "5432")
	conn, err := net.Dial("tcp", addr)
	check.OK(t, err)
	defer conn.Close()
	check.OK(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	_, err = io.WriteString(conn, "query")
	check.OK(t, err)
	check.OK(t, conn.(*net.TCPConn).CloseWrite())
	text, err := io.ReadAll(conn)
	check.OK(t, err)
	check.Equal(t, "the conversation", string(text), "hello query bye")
	check.Equal(t, "what woke it", s.Status("all").WokenBy, "TCP connection to port 5432")
}

func visitWithoutWaking(t *testing.T, s *torportest.Server) {
	s.Expect("all", "/ping", "pong")
	s.Run("access", "all", "private")
	check.Equal(t, "a stranger's status", s.Do(http.MethodGet, "all", "/", "").Status, http.StatusForbidden)
	check.Equal(t, "the state", s.Status("all").State, app.Hibernated)
	_, pass, _ := strings.Cut(strings.TrimSpace(s.Run("share", "all")), "?")
	cameFromHibernation(t, s.Expect("all", "/?"+pass, "GET / 0").Header)
}
