package main

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// These routes start work that outlasts the response; /outcome says how it ended.
func init() {
	var outcome atomic.Value
	outcome.Store("none")
	handle("/outcome", func(w http.ResponseWriter, _ *http.Request) error { return reply(w, outcome.Load().(string)) })
	handle("/spin/{duration}", func(_ http.ResponseWriter, r *http.Request) error {
		duration, err := time.ParseDuration(r.PathValue("duration"))
		outcome.Store("spinning")
		go func() {
			for start := time.Now(); time.Since(start) < duration; {
			}
			outcome.Store("spun")
		}()
		return err
	})
	handle("/block/{address}", func(_ http.ResponseWriter, r *http.Request) error {
		conn, err := net.Dial("tcp", r.PathValue("address"))
		if err != nil {
			return err
		}
		outcome.Store("blocked")
		go func() {
			_, _ = conn.Read(make([]byte, 1))
			outcome.Store("unblocked")
		}()
		return nil
	})
	// The body is the server's certificate.
	handle("/tls/{address}", func(_ http.ResponseWriter, r *http.Request) error {
		der, _ := io.ReadAll(r.Body)
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: cert.DNSNames[0]}
		config.RootCAs.AddCert(cert)
		conn, err := tls.Dial("tcp", r.PathValue("address"), config)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
