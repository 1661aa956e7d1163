package gateway

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"torpor/app"
	"torpor/gateway/telemetry"
	"torpor/internal/check"
)

func TestTraces_HaveASpanPerStageAndReachTheApp(t *testing.T) {
	exported := make(chan *tracepb.Span, 100)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		var batch collectorpb.ExportTraceServiceRequest
		if req.URL.Path != "/v1/traces" || proto.Unmarshal(body, &batch) != nil || bytes.Contains(body, []byte("hunter2")) {
			t.Errorf("bad export to %s: %q", req.URL.Path, body)
		}
		for _, span := range batch.ResourceSpans[0].ScopeSpans[0].Spans {
			exported <- span
		}
	}))
	defer collector.Close()
	tel, err := telemetry.Setup(t.Context(), telemetry.Config{Endpoint: collector.URL, Node: "one"})
	check.OK(t, err)
	r := newRig(t, Config{Telemetry: tel})
	r.holdWakes(r.add("a", mirror))()

	const traceID, parent = "0123456789abcdef0123456789abcdef", "1111111111111111"
	seen := r.get("http://a.test/?key=hunter2", "Traceparent: 00-"+traceID+"-"+parent+"-01").Header.Get("Saw-Traceparent")
	check.OK(t, tel.Shutdown(t.Context()))
	close(exported)
	spans := map[string]*tracepb.Span{}
	for span := range exported {
		spans[span.Name] = span
	}
	if len(spans) != 4 {
		t.Fatalf("got spans %v", spans)
	}
	check.Equal(t, "the request's parent", hex.EncodeToString(spans["GET"].ParentSpanId), parent)
	check.Equal(t, "the app's parent", seen, fmt.Sprintf("00-%s-%x-01", traceID, spans["GET"].SpanId))
	for child, parent := range map[string]string{"wake": "GET", "restore": "wake", "resume": "wake"} {
		check.Equal(t, child+" is under "+parent, bytes.Equal(spans[child].ParentSpanId, spans[parent].SpanId), true)
	}
	check.Equal(t, "length", spans["restore"].EndTimeUnixNano-spans["restore"].StartTimeUnixNano, 4_250_000)
	check.Equal(t, "back to back", spans["resume"].StartTimeUnixNano, spans["restore"].EndTimeUnixNano)
}

func TestMetricsAndAccessLog_HoldNothingThatVisitorsShouldNotPutThere(t *testing.T) {
	tel, err := telemetry.Setup(t.Context(), telemetry.Config{Apps: func() []app.Status {
		return []app.Status{{State: app.Hibernated, DiskBytes: 5}, {State: app.Hibernated, DiskBytes: 6}}
	}})
	check.OK(t, err)
	lines := make(lineWriter, 10)
	r := newRig(t, Config{Telemetry: tel, AccessLog: slog.New(slog.NewJSONHandler(lines, nil))})
	r.holdWakes(r.add("shop", say("four")))()
	r.get("http://shop.test/cart?key=hunter2", "Cookie: s=hunter2", "Authorization: hunter2")
	r.do("INVENTED", "http://invented.test/invented", nil)

	line := <-lines
	for _, want := range []string{`"app":"shop"`, `"path":"/cart"`, `"status":200`, `"bytes":4`, `"wake":"hibernated"`, `"client":"127.0.0.1"`} {
		check.Equal(t, want, strings.Contains(line, want), true)
	}
	check.Equal(t, "a secret in the log", strings.Contains(line, "hunter2"), false)

	page := httptest.NewRecorder()
	tel.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	metrics := page.Body.String()
	for _, want := range []string{
		`torpor_requests_total{code="2xx"} 1`, `torpor_requests_total{code="4xx"} 1`, `torpor_apps{state="hibernated"} 2`,
		`torpor_app_disk_bytes{state="hibernated"} 11`, `torpor_wake_stage_duration_seconds_sum{from="hibernated",stage="restore"} 0.00425`,
	} {
		check.Equal(t, want, strings.Contains(metrics, want+"\n"), true)
	}
	check.Equal(t, "an unbounded label", strings.Contains(strings.ToLower(metrics), "invented") || strings.Contains(metrics, "shop"), false)
}

type lineWriter chan string

func (w lineWriter) Write(line []byte) (int, error) {
	w <- string(line)
	return len(line), nil
}
