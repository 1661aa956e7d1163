// Package telemetry turns the gateway's requests into traces, metrics and access logs.
package telemetry

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"torpor/app"
)

// Config says where telemetry goes. The zero value gives metrics only.
type Config struct {
	// Endpoint is the URL of an OTLP/HTTP collector. If it is empty, the standard
	// OTEL_EXPORTER_OTLP variables are used; without those, nothing is traced.
	Endpoint string
	Node     string
	// Apps lists this node's apps, at each scrape.
	Apps func() []app.Status
	Log  *slog.Logger
}

// Telemetry records requests. A nil *Telemetry records nothing.
type Telemetry struct {
	*metrics
	provider *sdktrace.TracerProvider // nil while nothing is traced
	tracer   trace.Tracer
}

// Setup starts the exporters.
func Setup(ctx context.Context, cfg Config) (*Telemetry, error) {
	t := &Telemetry{metrics: newMetrics(cfg.Apps)}
	if err := t.startTracing(ctx, cfg); err != nil {
		return nil, err
	}
	return t, nil
}

// Shutdown sends the spans that are still queued.
func (t *Telemetry) Shutdown(ctx context.Context) error {
	if t == nil || t.provider == nil {
		return nil
	}
	return t.provider.Shutdown(ctx)
}

// Request is a finished request. It has no query and no header, where secrets would be.
type Request struct {
	Start                     time.Time
	Duration                  time.Duration
	App                       string // empty for an unknown host
	Method, Host, Path, Proto string
	Client                    netip.Addr
	Status                    int
	Bytes                     int64
	Wake                      *app.Wake
	Span                      Span
}

// End records a request.
func (t *Telemetry) End(r *Request) {
	if t == nil {
		return
	}
	t.count(r)
	if r.Span != nil {
		t.endSpan(r)
	}
}

// Log writes the request's line of the access log.
func (r *Request) Log(log *slog.Logger) {
	ctx := context.Background()
	if !log.Enabled(ctx, slog.LevelInfo) {
		return
	}
	// A record made here spares the logger its walk up the stack.
	record := slog.NewRecord(r.Start, slog.LevelInfo, "request", 0)
	record.AddAttrs(
		slog.String("app", r.App), slog.String("method", r.Method), slog.String("host", r.Host),
		slog.String("path", r.Path), slog.String("proto", r.Proto), slog.Int("status", r.Status),
		slog.Int64("bytes", r.Bytes), slog.Float64("ms", app.Milliseconds(r.Duration)), slog.String("client", r.Client.String()),
	)
	if r.Wake != nil {
		record.AddAttrs(slog.String("wake", r.Wake.From))
	}
	if r.Span != nil {
		record.AddAttrs(slog.String("trace_id", r.Span.SpanContext().TraceID().String()))
	}
	_ = log.Handler().Handle(ctx, record) // a full disk must not fail requests
}
