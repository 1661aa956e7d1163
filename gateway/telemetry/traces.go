package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// Span is a request's span, or nil if nothing is traced.
type Span = trace.Span

func (t *Telemetry) startTracing(ctx context.Context, cfg Config) error {
	var options []otlptracehttp.Option
	if cfg.Endpoint != "" {
		u, err := url.Parse(cfg.Endpoint)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return fmt.Errorf("%q is not an OTLP endpoint: write it like http://localhost:4318", cfg.Endpoint)
		}
		u.Path = cmp.Or(strings.TrimSuffix(u.Path, "/"), "/v1/traces")
		options = append(options, otlptracehttp.WithEndpointURL(u.String()))
	} else if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") == "" && os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return nil
	}
	exporter, err := otlptracehttp.New(ctx, options...)
	if err != nil {
		return err
	}
	self, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "torpor"), attribute.String("service.instance.id", cfg.Node)),
		resource.WithFromEnv())
	if err != nil {
		return err
	}
	log := cmp.Or(cfg.Log, slog.Default())
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot export traces", "error", err) }))
	t.provider = sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(self))
	t.tracer = t.provider.Tracer("torpor/gateway")
	return nil
}

// Begin starts a request's span, and makes it the parent in the request's headers, for the app.
func (t *Telemetry) Begin(r *http.Request) Span {
	if t == nil || t.tracer == nil {
		return nil
	}
	var format propagation.TraceContext
	headers := propagation.HeaderCarrier(r.Header)
	ctx, span := t.tracer.Start(format.Extract(r.Context(), headers), spanName(r.Method), trace.WithSpanKind(trace.SpanKindServer))
	format.Inject(ctx, headers)
	return span
}

// spanName keeps visitors from inventing names, which tracing backends index.
func spanName(method string) string {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions:
		return method
	}
	return "HTTP"
}

func (t *Telemetry) endSpan(r *Request) {
	defer r.Span.End()
	if !r.Span.IsRecording() {
		return
	}
	r.Span.SetAttributes(
		attribute.String("torpor.app", r.App), attribute.String("http.request.method", r.Method),
		attribute.String("server.address", r.Host), attribute.String("url.path", r.Path),
		attribute.String("client.address", r.Client.String()), attribute.Int("http.response.status_code", r.Status),
	)
	if r.Status >= http.StatusInternalServerError {
		r.Span.SetStatus(codes.Error, "")
	}
	if r.Wake == nil {
		return
	}
	at := r.Wake.Start
	ctx, wake := t.tracer.Start(trace.ContextWithSpan(context.Background(), r.Span), "wake",
		trace.WithTimestamp(at), trace.WithAttributes(attribute.String("torpor.wake.from", r.Wake.From)))
	for _, stage := range r.Wake.Stages {
		_, span := t.tracer.Start(ctx, stage.Name, trace.WithTimestamp(at))
		at = at.Add(time.Duration(stage.MS * float64(time.Millisecond)))
		span.End(trace.WithTimestamp(at))
	}
	wake.End(trace.WithTimestamp(at))
}
