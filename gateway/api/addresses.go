package api

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"golang.org/x/net/idna"

	"torpor/app"
	"torpor/runtime/network"
)

// parseDomain returns a host name as browsers send it.
func parseDomain(text string) (string, error) {
	profile := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.VerifyDNSLength(true))
	domain, err := profile.ToASCII(strings.TrimSuffix(strings.TrimSpace(text), "."))
	if err != nil || net.ParseIP(domain) != nil || strings.HasSuffix(domain, ".") {
		return "", invalid(fmt.Errorf("%q is not a host name: write it like shop.example.com, with no scheme, port or wildcard", text))
	}
	return domain, nil
}

func (s *Server) addDomain(c echo.Context, rec *app.Record) error {
	domain, err := parseDomain(param(c, "domain"))
	if err != nil {
		return err
	}
	if label, parent, _ := strings.Cut(domain, "."); parent == s.Info.Domain {
		return invalid(fmt.Errorf("%s is kept for what is named %q: choose a name that is not directly under %s", domain, label, parent))
	}
	return s.configure(c, rec, func(rec *app.Record) error { return addItem(&rec.Domains, domain) })
}

func (s *Server) removeDomain(c echo.Context, rec *app.Record) error {
	domain, err := parseDomain(param(c, "domain"))
	if err != nil {
		return err
	}
	return s.configure(c, rec, func(rec *app.Record) error {
		return removeItem(&rec.Domains, "domain "+domain, func(d string) bool { return d == domain })
	})
}

func (s *Server) addPort(c echo.Context, rec *app.Record) error {
	port, err := decode[app.TCPPort](c)
	if err != nil {
		return err
	}
	if !port.Listen.IsValid() || port.Guest < 1 || port.Guest > math.MaxUint16 {
		return invalid(errors.New("a port needs an address to listen on, such as 127.0.0.1:5432, and a guest port from 1 to 65535"))
	}
	if !slices.Contains(rec.Ports, port) {
		// The gateway listens once the record has changed, too late to tell the caller.
		trial, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(port.Listen))
		if err != nil {
			return invalid(fmt.Errorf("the server cannot listen there (%w): choose another port or address", err))
		}
		port.Listen = netip.AddrPortFrom(port.Listen.Addr(), trial.Addr().(*net.TCPAddr).AddrPort().Port())
		trial.Close()
	}
	return s.configure(c, rec, func(rec *app.Record) error { return addItem(&rec.Ports, port) })
}

func (s *Server) removePort(c echo.Context, rec *app.Record) error {
	port := param(c, "port")
	return s.configure(c, rec, func(rec *app.Record) error {
		return removeItem(&rec.Ports, "port "+port, func(p app.TCPPort) bool { return strconv.Itoa(int(p.Listen.Port())) == port })
	})
}

func (s *Server) allow(c echo.Context, rec *app.Record) error {
	address, err := app.ParseAddress(param(c, "address"))
	if err != nil {
		return err
	}
	return s.configure(c, rec, func(rec *app.Record) error {
		if err := cmp.Or(addItem(&rec.Allow, address), network.CheckAllow(rec.Allow)); err != nil {
			return invalid(err)
		}
		return nil
	})
}

func (s *Server) disallow(c echo.Context, rec *app.Record) error {
	address, err := app.ParseAddress(param(c, "address"))
	if err != nil {
		return err
	}
	return s.configure(c, rec, func(rec *app.Record) error {
		return removeItem(&rec.Allow, "allowed address "+address.String(), func(a netip.AddrPort) bool { return a == address })
	})
}
