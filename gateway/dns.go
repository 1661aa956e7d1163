package gateway

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/libdns/cloudflare"
	"github.com/libdns/libdns"
	"github.com/miekg/dns"
)

// newDNSSolver reads credentials from the environment, since a command line is public.
func newDNSSolver(provider string) (*certmagic.DNS01Solver, error) {
	solver := &certmagic.DNS01Solver{}
	solver.TTL = time.Minute
	solver.Resolvers = strings.Fields(strings.ReplaceAll(os.Getenv("TORPOR_DNS_RESOLVERS"), ",", " "))
	switch strings.ToLower(provider) {
	case "cloudflare":
		token := os.Getenv("CLOUDFLARE_API_TOKEN")
		if token == "" {
			return nil, errors.New("--acme-dns cloudflare needs CLOUDFLARE_API_TOKEN, a token that may read the zone and edit its DNS")
		}
		solver.DNSProvider = &cloudflare.Provider{APIToken: token}
	case "rfc2136":
		updater, err := newDNSUpdater()
		if err != nil {
			return nil, err
		}
		solver.DNSProvider = updater
	default:
		return nil, fmt.Errorf("--acme-dns %q is not known: use rfc2136 or cloudflare", provider)
	}
	return solver, nil
}

// dnsUpdater sets TXT records by RFC 2136 updates, signed with TSIG.
type dnsUpdater struct{ server, key, algorithm, secret string }

func newDNSUpdater() (dnsUpdater, error) {
	u := dnsUpdater{
		server:    os.Getenv("RFC2136_NAMESERVER"),
		key:       dns.CanonicalName(os.Getenv("RFC2136_TSIG_KEY")),
		algorithm: dns.CanonicalName(cmp.Or(os.Getenv("RFC2136_TSIG_ALGORITHM"), dns.HmacSHA256)),
		secret:    strings.TrimSpace(os.Getenv("RFC2136_TSIG_SECRET")),
	}
	if secret, err := base64.StdEncoding.DecodeString(u.secret); err != nil || len(secret) == 0 || u.server == "" || u.key == "." {
		return u, errors.New("--acme-dns rfc2136 needs RFC2136_NAMESERVER, RFC2136_TSIG_KEY and, in base64, RFC2136_TSIG_SECRET")
	}
	if _, _, err := net.SplitHostPort(u.server); err != nil {
		u.server = net.JoinHostPort(strings.Trim(u.server, "[]"), "53")
	}
	return u, nil
}

func (u dnsUpdater) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return records, u.update(ctx, zone, records, (*dns.Msg).Insert)
}

func (u dnsUpdater) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return records, u.update(ctx, zone, records, (*dns.Msg).Remove)
}

func (u dnsUpdater) update(ctx context.Context, zone string, records []libdns.Record, change func(*dns.Msg, []dns.RR)) error {
	msg := new(dns.Msg).SetUpdate(dns.Fqdn(zone))
	for _, record := range records {
		rr := record.RR()
		name := dns.Fqdn(libdns.AbsoluteName(rr.Name, zone))
		header := dns.RR_Header{Name: name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: uint32(rr.TTL.Seconds())}
		change(msg, []dns.RR{&dns.TXT{Hdr: header, Txt: []string{rr.Data}}})
	}
	msg.SetTsig(u.key, u.algorithm, 300, time.Now().Unix())
	client := dns.Client{Net: "tcp", Timeout: 30 * time.Second, TsigSecret: map[string]string{u.key: u.secret}}
	reply, _, err := client.ExchangeContext(ctx, msg, u.server)
	if err != nil {
		return fmt.Errorf("updating DNS at %s: %w", u.server, err)
	}
	if reply.Rcode != dns.RcodeSuccess {
		return fmt.Errorf("%s refused the update (%s): let key %s change TXT records in %s", u.server, dns.RcodeToString[reply.Rcode], u.key, zone)
	}
	return nil
}
