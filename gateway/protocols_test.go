package gateway

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testenv"
)

func TestUpgrade_KeepsEarlyBytesAndHalfCloses(t *testing.T) {
	r := newRig(t, Config{})
	r.holdWakes(r.addRaw("a", func(conn *net.TCPConn, in *bufio.Reader) {
		takeRequest(in)
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Yes\r\nConnection: upgrade\r\nUpgrade: Shout\r\nTorpor-Wake: forged\r\n\r\nhello ")
		text, _ := io.ReadAll(in)
		_, _ = io.WriteString(conn, strings.ToUpper(string(text)))
	}))()
	c := call(t, r.plain, "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: shout\r\n\r\nearly ")
	got := c.reply()
	check.Equal(t, "status", got.StatusCode, http.StatusSwitchingProtocols)
	check.Equal(t, "Torpor-Wake", strings.Join(got.Header["Torpor-Wake"], "|"), "hibernated")
	c.send("late")
	check.Equal(t, "connections that keep the app awake", r.waker.open.Load(), 1)
	check.OK(t, c.CloseWrite())
	check.Equal(t, "stream", c.rest(), "hello EARLY LATE")
}

func TestUpgrade_ToH2CIsNotPassedOn(t *testing.T) {
	r := newRig(t, Config{})
	r.add("a", mirror)
	got := r.get("http://a.test/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA")
	check.Equal(t, "status", got.StatusCode, 200)
	check.Equal(t, "seen by the app", got.Header.Get("Saw-Upgrade")+got.Header.Get("Saw-Http2-Settings"), "")
}

func TestGRPC_CallsStreamsTrailersAndErrors(t *testing.T) {
	r := newRig(t, Config{})
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		_ = grpc.SetTrailer(ctx, metadata.Pairs("client", metadata.ValueFromIncomingContext(ctx, "x-forwarded-for")[0]))
		return handle(ctx, req)
	}))
	checks, l := health.NewServer(), listen(t)
	healthpb.RegisterHealthServer(server, checks)
	go func() { _ = server.Serve(l) }()
	defer server.Stop()
	r.holdWakes(r.addAt("a", l.Addr().String()))()

	conn, err := grpc.NewClient(r.plain, grpc.WithAuthority("a.test"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check.OK(t, err)
	defer conn.Close()
	client := healthpb.NewHealthClient(conn)

	var header, trailer metadata.MD
	_, err = client.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Header(&header), grpc.Trailer(&trailer))
	check.OK(t, err)
	check.Equal(t, "wake", strings.Join(header["torpor-wake"], "|"), "hibernated")
	check.Equal(t, "trailer", strings.Join(trailer["client"], "|"), "127.0.0.1")
	check.Equal(t, "why", r.waker.lastVisit().Why, "gRPC /grpc.health.v1.Health/Check")
	_, err = client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "none"})
	check.Equal(t, "an error with no message before it", status.Code(err), codes.NotFound)
	r.settle() // the channel is still open

	stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
	check.OK(t, err)
	for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
		checks.SetServingStatus("", want)
		update, err := stream.Recv()
		check.OK(t, err)
		check.Equal(t, "update", update.Status, want)
	}
}

func accepts(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestTCPPorts_FollowTheCatalog(t *testing.T) {
	r := newRig(t, Config{Limits: Limits{Stall: 500 * time.Millisecond}})
	squatter := listen(t)
	addr := squatter.Addr().String()
	rec := r.addRaw("db", func(conn *net.TCPConn, in *bufio.Reader) {
		_, _ = io.WriteString(conn, "banner\n")
		line, _ := in.ReadString('\n')
		_, _ = io.WriteString(conn, line)
	})
	r.get("http://none.test/") // the gateway is serving
	r.update(rec, func(rec *app.Record) { rec.Ports = []app.TCPPort{{Listen: netip.MustParseAddrPort(addr), Guest: 5432}} })
	testenv.Eventually(t, "an event says that the port is taken", func() bool {
		events, _ := r.catalog.Events(t.Context(), rec.ID)
		return len(events) == 1 && strings.Contains(events[0].Message, "in use")
	})
	squatter.Close()
	testenv.Eventually(t, "the port opens", func() bool { return accepts(addr) })

	check.Equal(t, "conversation", call(t, addr, "query\n").rest(), "banner\nquery\n")
	check.Equal(t, "guest port", r.waker.lastVisit().Port, 5432)
	r.settle() // although that visitor never closes

	r.update(rec, func(rec *app.Record) { rec.Removed = time.Now() })
	testenv.Eventually(t, "the port closes", func() bool { return !accepts(addr) })
}
