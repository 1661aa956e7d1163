package main

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"

	"torpor/gateway"
)

// openListeners takes systemd's sockets if there are any: the first for HTTP, and the second
// for HTTPS.
func (s *server) openListeners() error {
	inherited, err := activation.Listeners()
	if err != nil {
		return err
	}
	open := func(i int, flag, address string) (net.Listener, error) {
		if i < len(inherited) {
			if inherited[i] == nil || inherited[i].Addr().Network() != "tcp" {
				return nil, errors.New("systemd passed a socket that is not TCP: use ListenStream=PORT")
			}
			return inherited[i], nil
		}
		listener, err := net.Listen("tcp", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("%s is in use: stop what listens there (`ss -ltnp` shows it), or give another address with %s", address, flag)
		} else if err != nil {
			return nil, fmt.Errorf("cannot listen on %q (%w): give %s an address of this machine, such as 127.0.0.1:8080", address, err, flag)
		}
		return listener, nil
	}
	if s.plain, err = open(0, "--listen", s.listen); err != nil {
		return err
	}
	if s.tls == (gateway.TLSConfig{}) {
		return nil
	} else if s.tlsListen == "" && len(inherited) < 2 {
		return errors.New("the certificates need an address to be served on: give --tls-listen, such as :443")
	}
	s.secure, err = open(1, "--tls-listen", s.tlsListen)
	return err
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// appPorts are those on which a guest may call another app.
func (s *server) appPorts() []int {
	if s.secure != nil {
		return []int{portOf(s.plain), portOf(s.secure)}
	}
	return []int{portOf(s.plain)}
}

func (s *server) url(name string) string {
	host := name + "." + s.domain
	switch {
	case s.behindHTTPS:
		return "https://" + host
	case s.secure != nil:
		return strings.TrimSuffix("https://"+host+":"+strconv.Itoa(portOf(s.secure)), ":443")
	}
	return strings.TrimSuffix("http://"+host+":"+strconv.Itoa(portOf(s.plain)), ":80")
}
