// Command counter counts its requests in memory, so that a wake shows in its answers.
package main

import (
	"cmp"
	"fmt"
	"log"
	"net/http"
	"os"
	"sync/atomic"
)

func main() {
	var count atomic.Int64
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "count: %d\n", count.Add(1))
	})
	http.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	port := cmp.Or(os.Getenv("PORT"), "8080")
	log.Println("listening on", port)
	log.Fatal(http.ListenAndServe(":"+port, nil))
}
