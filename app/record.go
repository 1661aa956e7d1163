package app

import (
	"crypto/rand"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// Retention is how long what a deploy, a restore or rm replaced can be had back.
const Retention = 7 * 24 * time.Hour

// Record is what is known of an app wherever it runs. A *Record that was handed out is
// shared and never changed; change one through the catalog's Update.
type Record struct {
	// ID names the app's data for ever; Name is free again once the app is removed.
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Removed time.Time `json:"removed,omitzero"`
	// Origin identifies the repository or directory that the app was deployed from.
	Origin string `json:"origin,omitempty"`

	// Node owns the app. Fence grows each time that it changes hands.
	Node  string `json:"node"`
	Fence uint64 `json:"fence"`
	// Changed says that Node may hold newer state than the store. Only clusters keep it.
	Changed bool `json:"changed,omitempty"`

	// Release is live. Its Generation is empty until the first deploy has succeeded.
	Release Release `json:"release"`
	// History lists the releases that can be rolled back to, oldest first, the live one last.
	History []ReleaseNote `json:"history,omitempty"`

	// Preview is set if this app is one.
	Preview *Preview `json:"preview,omitempty"`
	// PreviewEnv is what this app's previews get. PreviewSource is the ID of the app whose
	// volumes they start with.
	PreviewEnv    Sealed `json:"preview_env,omitempty"`
	PreviewSource string `json:"preview_source,omitempty"`

	Domains []string  `json:"domains,omitempty"`
	Ports   []TCPPort `json:"ports,omitempty"`
	Access  Access    `json:"access,omitzero"`
	// Allow lists the private addresses that the guest may reach. Copies do not inherit it.
	Allow   []netip.AddrPort `json:"allow,omitempty"`
	CronOff bool             `json:"cron_off,omitempty"`
}

// MayRewind reports whether the app starts from its last durable state, unasked, when newer
// state is out of reach.
func (r *Record) MayRewind() bool { return r.Preview != nil || r.Release.Config.Stateless }

// NewID returns a random identifier that is safe as a file name.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

// Release is a generation together with the variables that it runs with.
type Release struct {
	ReleaseNote
	Config Config `json:"config"`
	Env    Sealed `json:"env,omitempty"`
}

// ReleaseNote is a release as the history keeps it.
type ReleaseNote struct {
	Number int `json:"number"`
	// Generation is the SHA256 of the seed's manifest.
	Generation string    `json:"generation"`
	Created    time.Time `json:"created"`
	Reason     string    `json:"reason"`
}

// Seed is what a generation's manifest says about it.
type Seed struct {
	Config Config `json:"config"`
	// Disk is the manifest of the root disks as they were before the app first started, which
	// hold no secret. It is empty if the generation has no memory and so is that manifest.
	Disk string `json:"disk,omitempty"`
	// Env is what the memory was baked with.
	Env Sealed `json:"env,omitempty"`
}

// Preview ties an app to a branch or pull request of another.
type Preview struct {
	Of      string    `json:"of"` // the main app's name
	Ref     string    `json:"ref"`
	TTL     Duration  `json:"ttl"`
	Touched time.Time `json:"touched"` // the last deploy, or a recent visit
	// Inherited is the main app's PreviewEnv at the last deploy; the other variables are its own.
	Inherited Sealed `json:"inherited,omitempty"`
}

// TCPPort passes connections to a port of the server on to a port of the guest.
type TCPPort struct {
	Listen netip.AddrPort `json:"listen"`
	Guest  int            `json:"guest"`
}

// Access says who may visit. The zero value is public.
type Access struct {
	// Private apps admit only share links, and the password or ForwardAuth if set.
	Private      bool   `json:"private,omitempty"`
	PasswordHash string `json:"password_hash,omitempty"`
	ForwardAuth  string `json:"forward_auth,omitempty"`
	// Epoch is signed into links and cookies; raising it revokes them.
	Epoch int `json:"epoch,omitempty"`
}

// ParseAddress reads one of a record's allowed addresses.
func ParseAddress(text string) (netip.AddrPort, error) {
	address, err := netip.ParseAddrPort(text)
	if err != nil {
		return address, Mark(ErrInvalid, fmt.Errorf("%q is not an IPv4 address and port: write it like 10.0.0.5:5432", text))
	}
	return address, nil
}
