package s3test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Fault is what the proxy does to one request.
type Fault int

// The faults.
const (
	None             Fault = iota
	Fail                   // 503, and the server never sees it
	Deny                   // 403
	Conflict               // 409, as S3 answers a conditional write that races another
	Drop                   // the connection is closed, and the server never sees it
	Stall                  // no answer until the client gives up
	StallBody              // half of the body, and then nothing
	Truncate               // half of the body, and then the connection is closed
	Alter                  // one bit of the body is flipped
	Empty                  // the right status, with no body
	LoseAnswer             // the server carries it out, and the connection is closed
	IgnoreConditions       // a failed condition is reported as success
)

// Rule picks the fault for each request. It is called for one request at a time.
type Rule func(*http.Request) Fault

// Always gives every request the fault.
func Always(fault Fault) Rule { return func(*http.Request) Fault { return fault } }

// First gives the fault to the first n requests with a method.
func First(n int, method string, fault Fault) Rule {
	return func(r *http.Request) Fault {
		if r.Method != method || n == 0 {
			return None
		}
		n--
		return fault
	}
}

// Counts is the traffic through a proxy.
type Counts struct {
	Requests, Gets, Faults int64
	Down, Up               int64 // bytes of bodies
}

// Proxy stands before a Server. Give each node one of its own to count or to cut its traffic alone.
type Proxy struct {
	Endpoint
	server    string
	transport http.Transport
	latency   atomic.Int64

	mu     sync.Mutex
	rule   Rule
	counts Counts
}

// Proxy starts a proxy on loopback, until the test ends.
func (s *Server) Proxy(t testing.TB) *Proxy {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return s.ProxyOn(t, l)
}

// ProxyOn serves on the test's own listener, such as one in a node's network namespace.
func (s *Server) ProxyOn(t testing.TB, l net.Listener) *Proxy {
	p := &Proxy{Endpoint: Endpoint("http://" + l.Addr().String()), server: "127.0.0.1:" + s.ports[0]}
	p.transport.MaxIdleConnsPerHost, p.transport.DisableCompression = 64, true
	server := &http.Server{Handler: http.HandlerFunc(p.serve)}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() {
		server.Close()
		p.transport.CloseIdleConnections()
	})
	return p
}

// Inject replaces the rule; nil ends the faults.
func (p *Proxy) Inject(rule Rule) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rule = rule
}

// SetLatency delays every request.
func (p *Proxy) SetLatency(d time.Duration) { p.latency.Store(int64(d)) }

// Counts returns the traffic since the last Reset.
func (p *Proxy) Counts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts
}

// Reset zeroes the counts.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts = Counts{}
}

func (p *Proxy) admit(r *http.Request, body int) (fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts.Requests++
	p.counts.Up += int64(body)
	if r.Method == http.MethodGet {
		p.counts.Gets++
	}
	if p.rule != nil {
		if fault = p.rule(r); fault != None {
			p.counts.Faults++
		}
	}
	return fault
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	fault := p.admit(r, len(body))
	time.Sleep(time.Duration(p.latency.Load()))
	switch fault {
	case Fail:
		refuse(w, http.StatusServiceUnavailable, "SlowDown")
	case Deny:
		refuse(w, http.StatusForbidden, "AccessDenied")
	case Conflict:
		refuse(w, http.StatusConflict, "ConditionalRequestConflict")
	case Stall:
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	case Drop:
		panic(http.ErrAbortHandler)
	default:
		p.forward(w, r, body, fault)
	}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>injected</Message></Error>", code)
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, body []byte, fault Fault) {
	out := r.Clone(r.Context()) // keeps Host, which is signed
	out.RequestURI, out.URL.Scheme, out.URL.Host, out.Body = "", "http", p.server, http.NoBody
	if len(body) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
	response, err := p.transport.RoundTrip(out)
	if err == nil {
		body, err = io.ReadAll(response.Body)
		response.Body.Close()
	}
	if err != nil || fault == LoseAnswer {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), response.Header)
	if fault == IgnoreConditions && response.StatusCode == http.StatusPreconditionFailed {
		response.StatusCode, fault = http.StatusOK, Empty
	}
	cut := fault == Truncate || fault == StallBody
	switch {
	case cut:
		body = body[:len(body)/2]
	case fault == Alter && len(body) > 0:
		body[len(body)/2] ^= 1
	case fault == Empty:
		body = nil
		w.Header().Set("Content-Length", "0")
	}
	p.mu.Lock()
	p.counts.Down += int64(len(body))
	p.mu.Unlock()
	w.WriteHeader(response.StatusCode)
	_, _ = w.Write(body)
	if cut {
		_ = http.NewResponseController(w).Flush()
		if fault == StallBody {
			<-r.Context().Done()
		}
		panic(http.ErrAbortHandler)
	}
}
