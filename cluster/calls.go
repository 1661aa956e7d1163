package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"

	"torpor/app"
)

// Forward passes an API call about an app to its owner, unless that is this node. With
// takeOver, an app of a dead node is given another first, if it may be.
func (n *Node) Forward(w http.ResponseWriter, r *http.Request, id string, takeOver bool) (forwarded bool, err error) {
	err = n.reach(r.Context(), id, takeOver, func(owner *peer) error {
		if owner == nil && takeOver {
			return n.lease.Err()
		} else if owner == nil {
			return nil
		}
		err := owner.call(w, r, n.log)
		forwarded = !errors.Is(err, errUnreached)
		return err
	})
	return forwarded, err
}

// ForwardTo passes an API call to another node.
func (n *Node) ForwardTo(w http.ResponseWriter, r *http.Request, node string) error {
	_ = n.members.refresh(r.Context()) // or go on with the last view
	p, _ := n.members.find(node)
	if p == nil {
		return app.Mark(app.ErrNotFound, fmt.Errorf("no node named %q is up: `torpor node list` shows them", node))
	}
	return p.call(w, r, n.log)
}

// transport keeps no connection, so a failed call is known either never to have left or to be lost.
func (p *peer) transport() *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true, DisableCompression: true,
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := p.dial(ctx, callProtocol)
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
	}
}

func (p *peer) call(w http.ResponseWriter, r *http.Request, log *slog.Logger) (failure error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	out := r.WithContext(ctx)
	out.Body = io.NopCloser(r.Body) // it may be needed for another try

	// Until there is a connection, the end of the peer fails the dial, and the call is tried elsewhere.
	transport := p.transport()
	dial := transport.DialTLSContext
	transport.DialTLSContext = func(dialing context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(dialing, network, address)
		if err == nil {
			unwatch := context.AfterFunc(p.ctx, cancel)
			context.AfterFunc(ctx, func() { unwatch() })
		}
		return conn, err
	}
	(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "https", p.address },
		ModifyResponse: func(*http.Response) error {
			clear(w.Header()) // the other node has set the same
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if failure = err; !errors.Is(err, errUnreached) {
				failure = app.Mark(app.ErrAway, fmt.Errorf("the call to the node %s broke off, and may or may not have been carried out: %w", p.name, err))
			}
		},
	}).ServeHTTP(w, out)
	return failure
}
