// Command app is what the end-to-end tests deploy.
package main

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"
)

func main() {
	var count atomic.Int64
	handle("/{$}", func(w http.ResponseWriter, _ *http.Request) error { return reply(w, count.Add(1)) })
	handle("/healthz", func(w http.ResponseWriter, _ *http.Request) error { return reply(w, "ok") })
	handle("/time", func(w http.ResponseWriter, _ *http.Request) error { return reply(w, time.Now().UnixNano()) })
	handle("/random", func(w http.ResponseWriter, _ *http.Request) error { return reply(w, rand.Text()) })
	handle("/env/{name}", func(w http.ResponseWriter, r *http.Request) error { return reply(w, os.Getenv(r.PathValue("name"))) })
	handle("/request/", func(w http.ResponseWriter, r *http.Request) error { return r.Write(w) })
	handle("/echo", echo)
	handle("/sha256", digest)
	handle("GET /files/{path...}", readFile)
	handle("PUT /files/{path...}", writeFile)
	handle("POST /files/{path...}", writeFile)
	handle("/slow/{duration}", slow)
	handle("/log/{text}", func(_ http.ResponseWriter, r *http.Request) error { return reply(os.Stdout, r.PathValue("text")+"\n") })
	handle("/exit/{status}", func(_ http.ResponseWriter, r *http.Request) error {
		status, _ := strconv.Atoi(r.PathValue("status"))
		os.Exit(status)
		return nil
	})
	fmt.Println("listening")
	log.Fatal(http.ListenAndServe(os.Getenv("HOST")+":"+os.Getenv("PORT"), nil))
}

func handle(pattern string, handler func(http.ResponseWriter, *http.Request) error) {
	http.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if err := handler(w, r); errors.Is(err, os.ErrNotExist) {
			http.Error(w, err.Error(), http.StatusNotFound)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
}

func reply[T string | int64](w io.Writer, value T) error {
	_, err := fmt.Fprint(w, value)
	return err
}

func echo(w http.ResponseWriter, r *http.Request) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	_, err = w.Write(body)
	return err
}

func digest(w http.ResponseWriter, r *http.Request) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, r.Body); err != nil {
		return err
	}
	return reply(w, fmt.Sprintf("%x", hash.Sum(nil)))
}

func readFile(w http.ResponseWriter, r *http.Request) error {
	data, err := os.ReadFile("/" + r.PathValue("path"))
	if err != nil {
		return err
	}
	_, err = w.Write(data)
	return err
}

// writeFile answers once the file is durable, unless the query is ?nosync. A POST appends.
func writeFile(_ http.ResponseWriter, r *http.Request) error {
	mode := os.O_TRUNC
	if r.Method == http.MethodPost {
		mode = os.O_APPEND
	}
	file, err := os.OpenFile("/"+r.PathValue("path"), os.O_WRONLY|os.O_CREATE|mode, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, r.Body); err != nil || r.URL.Query().Has("nosync") {
		return err
	}
	dir, err := os.Open(filepath.Dir(file.Name()))
	if err != nil {
		return err
	}
	defer dir.Close()
	return errors.Join(file.Sync(), dir.Sync())
}

// slow sends one line at once and another after the duration.
func slow(w http.ResponseWriter, r *http.Request) error {
	duration, err := time.ParseDuration(r.PathValue("duration"))
	if err != nil {
		return err
	}
	if err := errors.Join(reply(w, "start\n"), http.NewResponseController(w).Flush()); err != nil {
		return err
	}
	select {
	case <-time.After(duration):
	case <-r.Context().Done():
	}
	return reply(w, "end\n")
}
