package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"torpor/app"
	"torpor/internal/wait"
	"torpor/state"
)

// DefaultLeaseTime is how long a node serves after it last reached Redis.
const DefaultLeaseTime = 10 * time.Second

var errLapsed = app.Mark(app.ErrAway, errors.New("this node has no lease, and serves none of its apps until it has reached Redis again"))

// LeaseConfig is what a Lease is made of.
type LeaseConfig struct {
	Name string
	// Address is where the other nodes reach this one. Without one, the server is in no cluster,
	// and its lease only keeps others off its Redis.
	Address string
	// Dir is the data directory, which the caller has locked.
	Dir     string
	Time    time.Duration
	Catalog *state.Catalog
	Log     *slog.Logger
}

// Lease is a node's right to serve its apps.
type Lease struct {
	LeaseConfig
	holder string
	term   atomic.Pointer[term]
	stop   context.CancelFunc
	ended  chan struct{}

	mu     sync.Mutex // held through a renewal; guards the rest
	since  int64      // of the renewal after which the catalog was last caught up
	tenant tenant
}

// tenant is what a lease speaks for, once there is one.
type tenant interface {
	describe(*state.Node)
	// extend is called before the deadline moves. After a lapse, apps may have gone elsewhere.
	extend(left time.Duration, afterLapse bool) error
	suspend()
}

// term is a stretch in which the lease had no break. What began in one ends with it, even if
// the lease is had again, since the app may have been elsewhere meanwhile.
type term struct{ deadline atomic.Int64 }

func (t *term) left() time.Duration { return time.Duration(t.deadline.Load()) - bootTime() }
func (t *term) over() bool          { return t.left() <= 0 }

// bootTime counts on while the machine is suspended, as Go's monotonic clock does not.
func bootTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

// rivalError says that another server's lease stands in the way.
type rivalError struct {
	state.Renewal
	self string
}

func (e rivalError) Error() string {
	if e.Rival == e.self {
		return fmt.Sprintf("another server is running as the node %q on this Redis: stop it, or give this one another --node", e.self)
	}
	return fmt.Sprintf("the server %q is using this Redis: give both --peer-listen to make a cluster, or give this one another Redis or database number", e.Rival)
}

// Acquire takes the lease, and renews it until Close. It waits out the lease of a dead server,
// and refuses to run beside a live one.
func Acquire(ctx context.Context, cfg LeaseConfig) (*Lease, error) {
	holder, err := holderOf(cfg.Dir)
	if err != nil {
		return nil, err
	}
	l := &Lease{LeaseConfig: cfg, holder: holder, ended: make(chan struct{})}
	l.term.Store(new(term))
	for seen := map[string]int64{}; ; {
		err := l.renew(ctx)
		if err == nil {
			break
		}
		rival, ok := errors.AsType[rivalError](err)
		if ends, again := seen[rival.Rival]; !ok || again && ends != rival.Ends || wait.For(ctx, retryPause) != nil {
			return nil, err
		}
		seen[rival.Rival] = rival.Ends
	}
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	go l.keep(ctx)
	return l, nil
}

// holderOf names a directory until the machine restarts. Whoever has the directory's lock knows
// that an earlier holder of that name is dead; a copy of the directory has another.
func holderOf(dir string) (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var info unix.Stat_t
	err = errors.Join(err, unix.Stat(dir, &info))
	return fmt.Sprintf("%.36s/%d/%d", boot, info.Dev, info.Ino), err
}

// Err says why the node may not serve its apps now. It is nil outside a cluster.
func (l *Lease) Err() error {
	if l != nil && l.Address != "" && l.term.Load().over() {
		return errLapsed
	}
	return nil
}

// Close gives the lease up, so that the node's apps can wake elsewhere at once.
func (l *Lease) Close() {
	l.stop()
	<-l.ended
	l.term.Load().deadline.Store(0)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = l.Catalog.Renew(ctx, state.Node{Name: l.Name, Address: l.Address}, l.holder, 0) // otherwise it runs out
}

func (l *Lease) keep(ctx context.Context) {
	defer close(l.ended)
	for gap, failing := l.Time/4, false; wait.For(ctx, gap) == nil; {
		err := l.renew(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			l.Log.Warn("could not renew the node's lease", "error", err)
		}
		if failing, gap = err != nil, l.Time/4; failing || l.Err() != nil {
			gap = l.Time / 20
		}
		l.mu.Lock()
		if l.tenant != nil && l.Err() != nil {
			l.tenant.suspend()
		}
		l.mu.Unlock()
	}
}

func (l *Lease) renew(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	node := state.Node{Name: l.Name, Address: l.Address}
	if l.tenant != nil {
		l.tenant.describe(&node)
	}
	asking, cancel := context.WithTimeout(ctx, l.Time/2)
	defer cancel()
	// Redis counts from later than this. The margin is for clocks that run at different rates.
	deadline := bootTime() + l.Time - l.Time/20
	renewal, err := l.Catalog.Renew(asking, node, l.holder, l.Time)
	if err != nil {
		return err
	} else if renewal.Rival != "" {
		return rivalError{renewal, l.Name}
	}

	// Catching up shows this node the takeovers that it missed, and gives back to Redis those
	// that it made and Redis has lost.
	current := l.term.Load()
	lapsed := current.over()
	if lapsed || renewal.Since != l.since {
		if err := l.Catalog.CatchUp(ctx); err != nil {
			return err
		}
		l.since = renewal.Since
	}
	if lapsed {
		// Another node has a lease time in which to give such a takeover back, or else to stop.
		if renewal.Era < l.Time.Milliseconds() && len(appsOf(l.Catalog, l.Name)) > 0 {
			return nil
		}
		current = new(term)
	}
	if l.tenant != nil {
		if err := l.tenant.extend(deadline-bootTime(), lapsed); err != nil {
			return err
		}
	}
	current.deadline.Store(int64(deadline))
	l.term.Store(current)
	return nil
}

// let names the tenant; nil ends that.
func (l *Lease) let(t tenant) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tenant = t; t == nil {
		return nil
	}
	return t.extend(l.term.Load().left(), false)
}

func appsOf(catalog *state.Catalog, node string) []*app.Record {
	return slices.DeleteFunc(catalog.All(), func(rec *app.Record) bool { return rec.Node != node })
}

const retryPause = 50 * time.Millisecond
