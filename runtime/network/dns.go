package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	dnsPort    = 53
	resolvConf = "/etc/resolv.conf"
	// maxQueries bounds one guest's UDP queries in flight. The rest wait in the socket.
	maxQueries      = 64
	resolverTimeout = 2 * time.Second
	dnsIdleTimeout  = 10 * time.Second
)

// serveDNS answers on the gateway's address. The server asks the host's resolvers itself, so
// they may be private, on loopback or IPv6.
func (s *Slot) serveDNS() error {
	var socket *net.UDPConn
	err := s.ns.do(func() (err error) {
		socket, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(gatewayAddr, dnsPort)))
		return err
	})
	if err != nil {
		return err
	}
	context.AfterFunc(s.ctx, func() { socket.Close() })
	go s.answerPackets(socket)
	return s.serve(s.ctx, dnsPort, s.answerStream)
}

func (s *Slot) answerPackets(socket *net.UDPConn) {
	inFlight := make(chan struct{}, maxQueries)
	packet := make([]byte, 1500)
	for {
		n, sender, err := socket.ReadFromUDPAddrPort(packet)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		query := new(dns.Msg)
		if err != nil || query.Unpack(slices.Clone(packet[:n])) != nil {
			continue
		}
		inFlight <- struct{}{}
		go func() {
			defer func() { <-inFlight }()
			reply := s.network.resolve(s.ctx, "udp", query)
			size := dns.MinMsgSize
			if opt := query.IsEdns0(); opt != nil {
				size = int(opt.UDPSize())
			}
			reply.Truncate(size)
			if packed, err := reply.Pack(); err == nil {
				_, _ = socket.WriteToUDPAddrPort(packed, sender) // the guest asks again
			}
		}()
	}
}

func (s *Slot) answerStream(conn net.Conn) {
	defer conn.Close()
	stream := dns.Conn{Conn: conn}
	for conn.SetDeadline(time.Now().Add(dnsIdleTimeout)) == nil {
		query, err := stream.ReadMsg()
		if err != nil {
			return
		}
		reply := s.network.resolve(s.ctx, "tcp", query)
		reply.Compress = true
		if stream.WriteMsg(reply) != nil {
			return
		}
	}
}

func (n *Network) resolve(ctx context.Context, transport string, query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	// Updates and zone transfers would reach the resolver with the host's authority.
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 ||
		query.Question[0].Qtype == dns.TypeAXFR || query.Question[0].Qtype == dns.TypeIXFR {
		reply.Rcode = dns.RcodeRefused
		return reply
	}
	question := query.Question[0]
	if n.cfg.IsApp == nil || !n.cfg.IsApp(strings.ToLower(strings.TrimSuffix(question.Name, "."))) {
		if answer := askResolvers(ctx, transport, query); answer != nil {
			return answer
		}
		reply.Rcode = dns.RcodeServerFailure
	} else if question.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 5}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: gatewayAddr.AsSlice()}}
	}
	return reply
}

// askResolvers returns the first useful answer, or nil. It reads the host's configuration
// each time, because DHCP and VPNs change it.
func askResolvers(ctx context.Context, transport string, query *dns.Msg) *dns.Msg {
	config, err := dns.ClientConfigFromFile(resolvConf)
	if err != nil {
		return nil
	}
	client := dns.Client{Net: transport, Timeout: resolverTimeout}
	for _, server := range config.Servers {
		answer, _, err := client.ExchangeContext(ctx, query, net.JoinHostPort(server, config.Port))
		if err == nil && answer.Rcode != dns.RcodeServerFailure && answer.Rcode != dns.RcodeRefused {
			return answer
		}
	}
	return nil
}
