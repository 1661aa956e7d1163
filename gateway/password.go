package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/time/rate"

	"torpor/app"
)

// Wrong passwords allowed for an app: to one client, and to everyone together.
const (
	guessBurst, guessEvery       = 10, 10 * time.Second
	appGuessBurst, appGuessEvery = 100, time.Second
	maxRemembered                = 1 << 14
)

var (
	errWrongPassword  = errors.New("wrong password")
	errTooManyGuesses = errors.New("too many wrong passwords")
)

// HashPassword returns what Access.PasswordHash holds.
func HashPassword(password string) (string, error) {
	if password == "" || len(password) > 72 {
		return "", app.Mark(app.ErrInvalid, errors.New("a password must be 1 to 72 bytes long"))
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
	return string(hash), err
}

// passwords checks passwords at a bounded cost, and limits guessing.
type passwords struct {
	hashing chan struct{} // one hash at a time, so that guessing takes at most one core

	mu       sync.Mutex
	verdicts map[[sha256.Size]byte]error // Basic credentials come with every request
	clients  map[guesser]*rate.Limiter
	apps     map[string]*rate.Limiter
}

type guesser struct {
	app     string
	network netip.Prefix
}

func newPasswords() *passwords {
	return &passwords{
		hashing: make(chan struct{}, 1), verdicts: map[[sha256.Size]byte]error{},
		clients: map[guesser]*rate.Limiter{}, apps: map[string]*rate.Limiter{},
	}
}

// guess checks a stranger's password. Past the limit the right one is refused too, or the limit would hide nothing.
func (p *passwords) guess(ctx context.Context, rec *app.Record, client netip.Addr, password string) error {
	network, _ := client.Prefix(min(client.BitLen(), 64)) // one IPv6 subscriber has a /64
	p.mu.Lock()
	limits := []*rate.Limiter{
		limiterFor(p.clients, guesser{rec.ID, network}, guessEvery, guessBurst),
		limiterFor(p.apps, rec.ID, appGuessEvery, appGuessBurst),
	}
	p.mu.Unlock()
	return p.compare(ctx, rec.Access.PasswordHash, password, limits)
}

func limiterFor[K comparable](all map[K]*rate.Limiter, key K, every time.Duration, burst int) *rate.Limiter {
	if all[key] == nil {
		makeRoom(all)
		all[key] = rate.NewLimiter(rate.Every(every), burst)
	}
	return all[key]
}

func makeRoom[K comparable, V any](m map[K]V) {
	for key := range m {
		if len(m) < maxRemembered {
			return
		}
		delete(m, key)
	}
}

// compare charges a wrong password to the limits.
func (p *passwords) compare(ctx context.Context, hash, password string, limits []*rate.Limiter) error {
	key := sha256.Sum256([]byte(hash + " " + password))
	if known, verdict := p.recall(key, limits); known {
		return verdict
	}
	select {
	case p.hashing <- struct{}{}:
		defer func() { <-p.hashing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// Those ahead in the queue may have brought the same password, or used up the limit.
	if known, verdict := p.recall(key, limits); known {
		return verdict
	}
	var verdict error
	if bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) != nil {
		verdict = errWrongPassword
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	makeRoom(p.verdicts)
	p.verdicts[key] = verdict
	return charge(verdict, limits)
}

func (p *passwords) recall(key [sha256.Size]byte, limits []*rate.Limiter) (known bool, verdict error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, limit := range limits {
		if limit.Tokens() < 1 {
			return true, errTooManyGuesses
		}
	}
	verdict, known = p.verdicts[key]
	return known, charge(verdict, limits)
}

func charge(verdict error, limits []*rate.Limiter) error {
	if verdict != nil {
		for _, limit := range limits {
			limit.Allow()
		}
	}
	return verdict
}
