// Command protocols is an app that speaks all that the gateway carries.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

func main() {
	events := make(chan string)
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s %d", r.Method, r.RequestURI, len(body))
	})
	http.HandleFunc("/publish", func(_ http.ResponseWriter, r *http.Request) { events <- r.URL.RawQuery })
	http.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for {
			w.(http.Flusher).Flush()
			select {
			case event := <-events:
				fmt.Fprintf(w, "data: %s\n\n", event)
			case <-r.Context().Done():
				return
			}
		}
	})
	http.HandleFunc("/live", shout)
	rpc := grpc.NewServer()
	healthpb.RegisterHealthServer(rpc, health.NewServer())
	http.Handle("/grpc.health.v1.Health/", rpc)

	// On loopback only, as a database often is.
	raw, err := net.Listen("tcp", "127.0.0.1:5432")
	if err != nil {
		log.Fatal(err)
	}
	go serveRaw(raw)
	server := http.Server{Addr: ":" + os.Getenv("PORT"), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	log.Fatal(server.ListenAndServe())
}

func shout(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	for err == nil {
		var text []byte
		if _, text, err = conn.Read(r.Context()); err == nil {
			err = conn.Write(r.Context(), websocket.MessageText, []byte(strings.ToUpper(string(text))))
		}
	}
}

// serveRaw speaks first, and again once the client has finished.
func serveRaw(l net.Listener) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		fmt.Fprint(conn, "hello ")
		_, _ = io.Copy(conn, conn)
		fmt.Fprint(conn, " bye")
		conn.Close()
	}
}
