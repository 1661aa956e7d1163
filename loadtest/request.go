package loadtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"torpor/app"
	"torpor/gateway/api/client"
)

const (
	// requestPatience allows for a cold boot on a crowded machine.
	requestPatience = 3 * time.Minute
	keptBody        = 256
)

// newTransport follows no redirect, so every request goes to a copy and nowhere else.
func newTransport(dial func(ctx context.Context, network, address string) (net.Conn, error)) *http.Transport {
	return &http.Transport{DialContext: dial, MaxIdleConnsPerHost: maxInFlight, DisableCompression: true}
}

// wakeTransport keeps no connection. A request on a kept one may be sent twice, and its visitor
// would not be a new one.
func wakeTransport() *http.Transport {
	transport := newTransport(client.Dial)
	transport.DisableKeepAlives = true
	return transport
}

// get times a request from its first byte out to the answer's first byte back.
func get(ctx context.Context, transport http.RoundTripper, url string) (sample, error) {
	return getSince(ctx, transport, url, time.Time{})
}

// getSince is get with the clock started at since, unless that is zero.
func getSince(ctx context.Context, transport http.RoundTripper, url string, since time.Time) (sample, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, requestPatience, errors.New("no answer in "+requestPatience.String()))
	defer cancel()
	start := time.Now()
	var connected, answered atomic.Int64 // since start; the transport's goroutines set them
	req, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:              func(httptrace.GotConnInfo) { connected.Store(int64(time.Since(start))) },
		GotFirstResponseByte: func() { answered.Store(int64(time.Since(start))) },
	}), http.MethodGet, url, nil)
	if err != nil {
		return sample{}, err
	}
	req.Header.Set("User-Agent", "torpor-loadtest")
	res, err := transport.RoundTrip(req)
	if err != nil {
		return sample{}, err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(io.LimitReader(res.Body, keptBody))
	if err == nil {
		_, err = io.Copy(io.Discard, res.Body)
	}
	if err != nil {
		return sample{}, fmt.Errorf("the answer broke off: %w", err)
	}
	if res.StatusCode >= http.StatusBadRequest {
		return sample{}, fmt.Errorf("GET %s answered %d", req.URL.Path, res.StatusCode)
	}
	if since.IsZero() {
		since = start.Add(time.Duration(connected.Load()))
	}
	s := sample{took: start.Add(time.Duration(answered.Load())).Sub(since), from: res.Header.Get("Torpor-Wake"), body: string(body)}
	if s.from != "" {
		s.stages = parseStages(res.Header.Get("Server-Timing")) // the first is the gateway's, any other the app's
	}
	return s, nil
}

func parseStages(serverTiming string) (stages []app.Stage) {
	for entry := range strings.SplitSeq(serverTiming, ",") {
		name, duration, _ := strings.Cut(strings.TrimSpace(entry), ";dur=")
		if ms, err := strconv.ParseFloat(duration, 64); err == nil && ms >= 0 && ms <= app.Milliseconds(requestPatience) {
			stages = append(stages, app.Stage{Name: name, MS: ms})
		}
	}
	return stages
}
