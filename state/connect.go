package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"torpor/app"
)

// patience is how long a silent Redis is waited for.
const patience = 5 * time.Second

// ErrUnavailable marks the errors that come from Redis being down or refusing a command.
var ErrUnavailable = errors.New("redis is unavailable")

// The client would log each failed dial; the catalog logs an outage once.
func init() { logging.Disable() }

func unavailable(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return app.Mark(ErrUnavailable, fmt.Errorf("cannot use Redis (%w): check that it is running, and that --redis names it", err))
}

// The message leaves the URL out, since it may hold a password.
var errBadURL = errors.New("the Redis URL is not valid: write redis://[USER:PASSWORD@]HOST:PORT[/DB], rediss://…, " +
	"unix:///PATH or redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/MASTER[/DB]")

func connect(address string) (*redis.Client, error) {
	if scheme, rest, ok := strings.Cut(address, "+sentinel://"); ok {
		opts, err := parseSentinel(scheme, rest)
		if err != nil {
			return nil, errBadURL
		}
		opts.ContextTimeoutEnabled, opts.DialerRetries, opts.MaxRetries = true, 1, 1
		opts.DialTimeout, opts.ReadTimeout = patience/2, patience
		return redis.NewFailoverClient(opts), nil
	}
	opts, err := redis.ParseURL(address)
	if err != nil {
		return nil, errBadURL
	}
	opts.ContextTimeoutEnabled, opts.DialerRetries, opts.MaxRetries = true, 1, 1
	opts.DialTimeout, opts.ReadTimeout = patience/2, patience
	return redis.NewClient(opts), nil
}

// parseSentinel reads [USER:PASSWORD@]HOST:PORT,HOST:PORT/MASTER[/DB][?sentinel_password=P].
func parseSentinel(scheme, rest string) (*redis.FailoverOptions, error) {
	authority, path, _ := strings.Cut(rest, "/")
	at := strings.LastIndex(authority, "@") + 1
	sentinels := strings.Split(authority[at:], ",")
	first, err := url.Parse(scheme + "://" + authority[:at] + sentinels[0] + "/" + path)
	if err != nil {
		return nil, err
	}
	master, number, _ := strings.Cut(strings.Trim(first.Path, "/"), "/")
	db, err := strconv.Atoi(cmp.Or(number, "0"))
	if err != nil || master == "" {
		return nil, errBadURL
	}
	sentinelPassword := first.Query().Get("sentinel_password")
	first.Path, first.RawQuery = "", ""
	opts, err := redis.ParseURL(first.String())
	if err != nil {
		return nil, err
	}
	if opts.TLSConfig != nil {
		opts.TLSConfig.ServerName = "" // each server is checked against its own name
	}
	return &redis.FailoverOptions{
		MasterName: master, SentinelAddrs: sentinels, SentinelPassword: sentinelPassword,
		Username: opts.Username, Password: opts.Password, DB: db, TLSConfig: opts.TLSConfig,
	}, nil
}
