package gateway

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// isGRPC leaves out gRPC-Web, which is made to travel over HTTP/1.1.
func isGRPC(r *http.Request) bool {
	if r.ProtoMajor != 2 {
		return false
	}
	rest, ok := strings.CutPrefix(first(r.Header, "Content-Type"), "application/grpc")
	return ok && !strings.HasPrefix(rest, "-")
}

// proxyGRPC passes a call to the app over cleartext HTTP/2. Each call has a connection of its
// own, so that an idle channel does not keep the app awake.
func (v *visit) proxyGRPC() error {
	conn, err := v.connect(true)
	if err != nil {
		return err
	}
	defer conn.Release(false)
	ctx, clock := v.startClock()
	defer clock.abort(nil)

	transport := &http.Transport{
		Protocols:              new(http.Protocols),
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxResponseHeader,
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client, err := transport.NewClientConn(ctx, "http", "app:80")
	if err != nil {
		return causeOr(ctx, err)
	}
	defer client.Close()

	out := v.r.WithContext(ctx)
	path, query, _ := strings.Cut(v.target, "?")
	out.URL, out.RequestURI = &url.URL{Scheme: "http", Host: v.r.Host, Opaque: path, RawQuery: query}, ""
	resp, err := client.RoundTrip(out)
	if err != nil {
		return causeOr(ctx, fmt.Errorf("no response from the app over HTTP/2: %w", err))
	}
	defer resp.Body.Close()
	clock.stop()

	v.relayHeader(resp)
	flusher := v.w.(http.Flusher)
	if resp.Header["Grpc-Status"] == nil { // a status in the header must end the stream in the same frame
		flusher.Flush()
	}
	v.relayBody(resp, flusher.Flush)
	return nil
}
