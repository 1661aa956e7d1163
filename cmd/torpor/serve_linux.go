package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway"
	"torpor/internal/doctor"
)

type serveFlags struct {
	clusterFlags
	data, volumes, store, redis, node, vmm string
	listen, tlsListen, domain              string
	accessLog, otlpEndpoint, secretKey     string
	memoryBudget, cacheSize                app.Size
	grace                                  time.Duration
	behindHTTPS                            bool
	trusted                                []string
	trustedProxies                         []netip.Prefix
	tls                                    gateway.TLSConfig
	limits                                 gateway.Limits
}

var vmms = []string{"auto", "firecracker", "qemu"}

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long: `Run the server. Apps answer at APP.DOMAIN, and the API and dashboard at torpor.DOMAIN.

With an S3 store, set the standard AWS_* variables, and TORPOR_SECRET_KEY (64 hex digits), the
same on every node. SIGTERM finishes the requests in flight and hibernates every app.`,
		Example: `sudo torpor serve
sudo torpor serve --domain apps.example.com --listen :80 --tls-listen :443 --acme-email ops@example.com`,
	}
	var f serveFlags
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8080", "`ADDRESS` for HTTP; port 0 picks a free one")
	flags.StringVar(&f.domain, "domain", "localhost", "the `NAME` under which apps answer")
	flags.StringVar(&f.vmm, "vmm", "auto", "the `VMM`: auto, firecracker or qemu")
	flags.StringVar(&f.redis, "redis", "", "`URL` of a Redis (default: run one in the data directory)")
	flags.StringVar(&f.store, "store", "", "`DIR` or s3://BUCKET/PREFIX for seeds, checkpoints and archives (default: in the data directory)")
	flags.StringVar(&f.volumes, "volumes", "", "`DIR` for volumes (default: in the data directory)")
	flags.StringVar(&f.node, "node", "", "this node's `NAME` (default: made at the first start, and kept)")
	f.declare(flags)
	flags.Var(parsed[app.Size]{&f.memoryBudget, app.ParseSize}, "memory-budget", "the `SIZE` of all guests' memory together (default: most of the machine's)")
	flags.Var(parsed[app.Size]{&f.cacheSize, app.ParseSize}, "cache-size", "the `SIZE` of the local cache of the store (default 10GiB)")
	flags.StringVar(&f.tlsListen, "tls-listen", "", "`ADDRESS` for HTTPS, to which HTTP then redirects")
	flags.StringVar(&f.tls.CertFile, "tls-cert", "", "your own certificate `FILE`")
	flags.StringVar(&f.tls.KeyFile, "tls-key", "", "its key `FILE`")
	flags.StringVar(&f.tls.Email, "acme-email", "", "get certificates by ACME as this `ADDRESS`, accepting the CA's terms")
	flags.StringVar(&f.tls.CA, "acme-ca", "", "the ACME directory's `URL` (default: Let's Encrypt)")
	flags.StringVar(&f.tls.CARoot, "acme-ca-root", "", "a PEM `FILE` to trust that directory by")
	flags.StringVar(&f.tls.DNS, "acme-dns", "", "get a wildcard certificate through this DNS `PROVIDER`: rfc2136 or cloudflare")
	flags.StringSliceVar(&f.trusted, "trusted-proxy", nil, "believe the X-Forwarded headers of this address or `CIDR`")
	flags.BoolVar(&f.behindHTTPS, "behind-https", false, "a proxy in front serves HTTPS on port 443: give out such URLs")
	flags.IntVar(&f.limits.Held, "max-held", 0, "hold at most `N` requests for an app while it wakes")
	flags.StringVar(&f.accessLog, "access-log", "", "log each request as JSON to this `FILE`, or - for standard output")
	flags.StringVar(&f.otlpEndpoint, "otlp-endpoint", "", "send traces to this OTLP/HTTP `URL`")
	flags.DurationVar(&f.grace, "shutdown-grace", 30*time.Second, "the `TIME` that requests in flight get at SIGTERM")
	completeFlag(cmd, "vmm", vmms...)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f.data, f.secretKey = flagText(cmd, "data"), os.Getenv("TORPOR_SECRET_KEY")
		if err := cmp.Or(f.checkCluster(), f.check()); err != nil {
			return err
		}
		if err := doctor.Preflight(cmd.Context(), f.vmm, f.redis == ""); err != nil {
			return err
		}
		log := slog.New(slog.NewTextHandler(os.Stderr, nil))
		if wantsJSON(cmd) {
			log = slog.New(slog.NewJSONHandler(os.Stderr, nil))
		}
		// A log that nobody reads any more, such as a pipe at Ctrl-C, must not end the server.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		stopping := []os.Signal{os.Interrupt, syscall.SIGTERM}
		if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
			stopping = append(stopping, syscall.SIGHUP)
		}
		ctx, stop := signal.NotifyContext(context.Background(), stopping...)
		defer stop()
		return (&server{serveFlags: f, log: log}).run(ctx)
	}
	return cmd
}

var (
	domainName = regexp.MustCompile(`^[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*$`)
	nodeName   = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9._-]{0,62})?$`)
)

// check refuses what cannot work, before anything is made.
func (f *serveFlags) check() error {
	f.domain = strings.Trim(strings.ToLower(f.domain), ".")
	for _, text := range f.trusted {
		text = strings.TrimSpace(text)
		prefix, err := netip.ParsePrefix(text)
		if addr, bare := netip.ParseAddr(text); bare == nil {
			prefix = netip.PrefixFrom(addr, addr.BitLen())
		} else if err != nil {
			return fmt.Errorf("--trusted-proxy %q is not an address or CIDR: write it like 10.0.0.0/8", text)
		}
		f.trustedProxies = append(f.trustedProxies, prefix)
	}
	switch {
	case f.data == "" || f.listen == "":
		return errors.New("--data or --listen is empty: give it a value, or leave it out")
	case !domainName.MatchString(f.domain):
		return fmt.Errorf("--domain %q is not a host name: write it like apps.example.com", f.domain)
	case !nodeName.MatchString(f.node):
		return fmt.Errorf("--node %q is not a name: use up to 63 letters, digits, dots and hyphens", f.node)
	case !slices.Contains(vmms, f.vmm):
		return fmt.Errorf("there is no VMM called %q: use auto, firecracker or qemu", f.vmm)
	case f.tlsListen != "" && f.tls.Email == "" && f.tls.CertFile == "":
		return errors.New("HTTPS needs certificates: give --acme-email, or --tls-cert and --tls-key")
	case f.secretKey != "":
		if _, err := app.ParseKey(f.secretKey); err != nil {
			return fmt.Errorf("TORPOR_SECRET_KEY: %w", err)
		}
	case strings.HasPrefix(f.store, "s3://"):
		return errors.New("an S3 store needs TORPOR_SECRET_KEY, the same on every node: make one with `openssl rand -hex 32`, and keep a copy")
	}
	return nil
}
