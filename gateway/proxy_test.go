package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
	"torpor/internal/testenv"
)

const okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// takeRequest reads one whole request.
func takeRequest(in *bufio.Reader) bool {
	req, err := http.ReadRequest(in)
	if err == nil {
		_, err = io.Copy(io.Discard, req.Body)
	}
	return err == nil
}

func TestUpload_HeldThroughAWakeArrivesWholeAndOnce(t *testing.T) {
	eachProtocol(t, Config{}, func(t *testing.T, r *rig) {
		var calls atomic.Int32
		finish := r.holdWakes(r.add("a", func(w http.ResponseWriter, req *http.Request) {
			calls.Add(1)
			sum := sha256.New()
			_, _ = io.Copy(sum, req.Body)
			fmt.Fprintf(w, "%x", sum.Sum(nil))
		}))
		go func() {
			testenv.Eventually(t, "the request is held", func() bool { return r.waker.visits.Load() == 1 })
			finish()
		}()
		data := noise(1, 20<<20)
		check.Equal(t, "digest", r.do(http.MethodPost, "http://a.test/", bytes.NewReader(data)).body, fmt.Sprintf("%x", sha256.Sum256(data)))
		check.Equal(t, "calls", calls.Load(), 1)
	})
}

func TestBodies_OfAnySizeAndFramingAreExact(t *testing.T) {
	eachProtocol(t, Config{}, func(t *testing.T, r *rig) {
		r.add("a", func(w http.ResponseWriter, req *http.Request) {
			body, _ := io.ReadAll(req.Body)
			if req.URL.Path == "/length" {
				w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			}
			_, _ = w.Write(body)
		})
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 80 {
			data := noise(byte(i), max(0, 1<<random.IntN(21)+random.IntN(200)-100))
			body := []io.Reader{bytes.NewReader(data), io.MultiReader(bytes.NewReader(data))}[i%2]
			path := []string{"/length", "/chunked"}[i/2%2]
			if got := r.do(http.MethodPut, "http://a.test"+path, body); got.body != string(data) {
				t.Fatalf("round %d: sent %d bytes to %s, got %d back with status %d", i, len(data), path, len(got.body), got.StatusCode)
			}
			check.Equal(t, "the next request on that connection", r.get("http://a.test/").StatusCode, 200)
		}
	})
}

func TestStreams_FlowBothWaysAtOnce(t *testing.T) {
	eachProtocol(t, Config{}, func(t *testing.T, r *rig) {
		r.add("a", func(w http.ResponseWriter, req *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			if req.URL.Path == "/length" {
				w.Header().Set("Content-Length", "100000")
			}
			_ = control.Flush()
			for lines := bufio.NewScanner(req.Body); lines.Scan(); _ = control.Flush() {
				fmt.Fprintln(w, lines.Text())
			}
		})
		for _, path := range []string{"/chunked", "/length"} {
			body, typed := io.Pipe()
			resp, err := r.transport.RoundTrip(r.request(http.MethodPost, "http://a.test"+path, body))
			check.OK(t, err)
			lines := bufio.NewScanner(resp.Body)
			for _, line := range []string{"one", "two", "three"} {
				fmt.Fprintln(typed, line)
				lines.Scan()
				check.Equal(t, path, lines.Text(), line)
			}
			typed.Close()
			resp.Body.Close()
		}
	})
}

func TestKeptConnection_ThatDiedIsNeverSeen(t *testing.T) {
	for name, die := range map[string]func(*net.TCPConn){
		"closed before the request": func(*net.TCPConn) {},
		"closed with the request unread": func(conn *net.TCPConn) {
			_, _ = conn.Read(make([]byte, 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			var served atomic.Int32
			r.addRaw("a", func(conn *net.TCPConn, in *bufio.Reader) {
				if takeRequest(in) {
					served.Add(1)
					_, _ = io.WriteString(conn, okResponse)
					die(conn)
				}
			})
			for range 20 {
				check.Equal(t, "GET", r.get("http://a.test/").body, "ok")
				check.Equal(t, "POST", r.do(http.MethodPost, "http://a.test/", strings.NewReader("x")).body, "ok")
				check.Equal(t, "DELETE", r.do(http.MethodDelete, "http://a.test/", nil).body, "ok")
			}
			check.Equal(t, "served", served.Load(), 60)
		})
	}
}

func TestRequest_ThatReachedTheAppIsNotSentAgain(t *testing.T) {
	r := newRig(t, Config{})
	var crashes atomic.Int32
	r.addRaw("a", func(conn *net.TCPConn, in *bufio.Reader) {
		for req, err := http.ReadRequest(in); err == nil; req, err = http.ReadRequest(in) {
			if req.URL.Path == "/crash" {
				crashes.Add(1)
				if req.Method == http.MethodPost {
					_ = conn.SetLinger(0)
				}
				return
			}
			_, _ = io.WriteString(conn, okResponse)
		}
	})
	for i, method := range []string{http.MethodGet, http.MethodPost} {
		r.get("http://a.test/")
		r.settle()
		check.Equal(t, method, r.do(method, "http://a.test/crash", nil).StatusCode, http.StatusBadGateway)
		check.Equal(t, "times that the app saw it", int(crashes.Load()), i+1)
	}
}

func TestEarlyResponse_ReachesAVisitorWhoIsStillUploading(t *testing.T) {
	eachProtocol(t, Config{}, func(t *testing.T, r *rig) {
		r.addRaw("a", func(conn *net.TCPConn, in *bufio.Reader) {
			_, _ = http.ReadRequest(in)
			_, _ = io.WriteString(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
		})
		data := string(make([]byte, 8<<20))
		check.Equal(t, "a client that listens", r.do(http.MethodPost, "http://a.test/", strings.NewReader(data)).StatusCode, 413)
		deaf := call(t, r.plain, fmt.Sprintf("POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: %d\r\n\r\n%s", len(data), data))
		check.Equal(t, "a client that writes first", deaf.reply().body, "no")
	})
}

func TestEarlyResponse_RestOfTheBodyIsNotARequest(t *testing.T) {
	r := newRig(t, Config{})
	r.addRaw("a", func(conn *net.TCPConn, in *bufio.Reader) {
		_, _ = http.ReadRequest(in)
		_, _ = io.WriteString(conn, "HTTP/1.1 403 No\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")
	})
	hidden := "GET /hidden HTTP/1.1\r\nHost: a.test\r\n\r\n"
	c := call(t, r.plain, fmt.Sprintf("POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: %d\r\n\r\n", len(hidden)))
	check.Equal(t, "closes", c.reply().Close, true)
	c.send(hidden)
	rest, _ := io.ReadAll(c.in)
	check.Equal(t, "further responses", string(rest), "")
	check.Equal(t, "visits", r.waker.visits.Load(), 1)
}

func TestExpectContinue_IsTheAppsDecision(t *testing.T) {
	r := newRig(t, Config{})
	r.add("a", func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/refuse" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		body, _ := io.ReadAll(req.Body)
		_, _ = w.Write(body)
	})
	r.addRaw("ignorant", func(conn *net.TCPConn, in *bufio.Reader) {
		takeRequest(in)
		_, _ = io.WriteString(conn, okResponse)
	})
	head := "PUT %s HTTP/1.1\r\nHost: %s.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
	check.Equal(t, "refused", call(t, r.plain, fmt.Sprintf(head, "/refuse", "a")).reply().StatusCode, 403)
	for _, name := range []string{"a", "ignorant"} {
		c := call(t, r.plain, fmt.Sprintf(head, "/", name))
		check.Equal(t, name, c.reply().StatusCode, 100)
		c.send("ok")
		check.Equal(t, name, c.reply().body, "ok")
	}
}

func TestEarlyHintsAndTrailers_PassThrough(t *testing.T) {
	eachProtocol(t, Config{}, func(t *testing.T, r *rig) {
		r.add("a", func(w http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
			w.Header().Set("Trailer", "Sum")
			_, _ = io.WriteString(w, "body")
			w.Header().Set("Sum", req.Trailer.Get("Sum"))
			w.Header().Set(http.TrailerPrefix+"Late", "yes")
		}, func(rec *app.Record) { rec.Preview = &app.Preview{Of: "main"} })
		hint := ""
		req := r.request(http.MethodPost, "http://a.test/", io.MultiReader(strings.NewReader("x")))
		req.Trailer = http.Header{"Sum": {"42"}}
		got, err := r.try(req.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { hint = h.Get("Link"); return nil },
		})))
		check.OK(t, err)
		check.Equal(t, "hint", hint, "</a.css>")
		check.Equal(t, "hint in the final response", got.Header.Get("Link"), "")
		check.Equal(t, "a preview's X-Robots-Tag", got.Header.Get("X-Robots-Tag"), "noindex")
		check.Equal(t, "trailers", fmt.Sprint(got.Trailer), "map[Late:[yes] Sum:[42]]")
	})
}

func TestResponses_OddOrBroken(t *testing.T) {
	const broken = -1
	eachProtocol(t, Config{}, func(t *testing.T, r *rig) {
		for i, c := range []struct {
			method, response string
			status           int
			body             string
		}{
			{"GET", "HTTP/1.0 200 OK\r\n\r\n<html>until close", 200, "<html>until close"},
			{"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\n", 200, ""},
			{"GET", "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", 304, ""},
			{"GET", okResponse + "HTTP/1.1 500 Stray\r\n\r\n", 200, "ok"},
			{"GET", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort", broken, ""},
			{"GET", "HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\nshort", broken, ""},
			{"GET", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", broken, ""},
			{"GET", "SSH-2.0\r\n", 502, ""},
			{"GET", "HTTP/1.1 007 Bond\r\n\r\n", 502, ""},
			{"GET", "HTTP/1.1 101 Unasked\r\nUpgrade: x\r\n\r\n", 502, ""},
			{"GET", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok", 502, ""},
			{"GET", "HTTP/1.1 200 OK\r\nLong: " + strings.Repeat("x", 1<<20) + "\r\n\r\n", 502, ""},
			{"GET", strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 20000) + okResponse, 502, ""},
		} {
			name := fmt.Sprint("app", i)
			r.addRaw(name, func(conn *net.TCPConn, in *bufio.Reader) {
				takeRequest(in)
				_, _ = io.WriteString(conn, c.response)
			})
			for range 2 {
				got, err := r.try(r.request(c.method, "http://"+name+".test/", nil))
				if check.Equal(t, name+" is broken off", err != nil, c.status == broken); err != nil {
					continue
				}
				if check.Equal(t, name, got.StatusCode, c.status); c.status != 502 {
					check.Equal(t, name, got.body, c.body)
					check.Equal(t, name+" has a guessed type", got.Header.Get("Content-Type"), "")
				}
			}
		}
	})
}

func TestVisitorWhoLeaves_LetsGoOfTheApp(t *testing.T) {
	r := newRig(t, Config{})
	var arrived, ended atomic.Int32
	r.add("a", func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/silent" {
			w.Header().Set("Content-Length", req.URL.Query().Get("length"))
			_ = http.NewResponseController(w).EnableFullDuplex()
			w.(http.Flusher).Flush()
		}
		arrived.Add(1)
		_, _ = io.Copy(io.Discard, req.Body)
		<-req.Context().Done()
		ended.Add(1)
	})
	for i, start := range []string{"GET /silent HTTP/1.1", "GET /?length=10 HTTP/1.1", "GET /?length=900000 HTTP/1.1", "PUT /silent HTTP/1.1\r\nContent-Length: 9"} {
		c := call(t, r.plain, start+"\r\nHost: a.test\r\n\r\n")
		testenv.Eventually(t, "the app has the request", func() bool { return int(arrived.Load()) > i })
		c.Close()
		testenv.Eventually(t, "the app sees the visitor leave", func() bool { return int(ended.Load()) > i })
	}
}

func TestRequestTimeout_BoundsOnlyTheWaitForHeaders(t *testing.T) {
	const limit = time.Second
	r := newRig(t, Config{})
	r.add("a", func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		if req.URL.Path == "/hang" {
			<-req.Context().Done()
			return
		}
		w.(http.Flusher).Flush()
		time.Sleep(limit + 100*time.Millisecond)
		_, _ = io.WriteString(w, "slow body")
	}, func(rec *app.Record) { rec.Release.Config.RequestTimeout = app.Duration(limit) })
	get := call(t, r.plain, "GET /hang HTTP/1.1\r\nHost: a.test\r\n\r\n")
	post := call(t, r.plain, "POST /hang HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\n\r\nx")
	slow := call(t, r.plain, "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 24\r\n\r\n")
	for range 24 {
		time.Sleep(limit / 20)
		slow.send("x")
	}
	check.Equal(t, "GET", get.reply().StatusCode, http.StatusGatewayTimeout)
	check.Equal(t, "POST", post.reply().StatusCode, http.StatusGatewayTimeout)
	check.Equal(t, "a slow upload and a slow body", slow.reply().body, "slow body")
}

func TestShutdown_FinishesRequestsAndEndsStreams(t *testing.T) {
	r := newRig(t, Config{})
	finish := r.holdWakes(r.add("a", say("finished")))
	r.add("events", func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", eventStream)
		w.(http.Flusher).Flush()
		<-req.Context().Done()
	})
	held := call(t, r.plain, "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
	stream := call(t, r.plain, "GET / HTTP/1.1\r\nHost: events.test\r\n\r\n")
	testenv.Eventually(t, "both are open", func() bool { return r.waker.visits.Load() == 2 })
	stopped := make(chan error)
	go func() { stopped <- r.Shutdown(context.Background()) }()
	stream.rest()
	finish()
	check.Equal(t, "the held request", held.reply().body, "finished")
	check.OK(t, <-stopped)
}

func TestShutdown_AnswersAConnectionThatItHadAccepted(t *testing.T) {
	r := newRig(t, Config{})
	r.add("a", say("answered"))
	before := r.accepted.Load()
	late := call(t, r.plain, "GET / HTTP/1.1\r\n")
	testenv.Eventually(t, "it is accepted", func() bool { return r.accepted.Load() > before })
	stopped := make(chan error)
	go func() { stopped <- r.Shutdown(context.Background()) }()
	<-r.stopping.Done()
	late.send("Host: a.test\r\n\r\n")
	check.Equal(t, "the reply", late.reply().body, "answered")
	check.OK(t, <-stopped)
}
