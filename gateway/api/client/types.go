package client

import (
	"net/netip"
	"time"

	"torpor/app"
)

// App is an app as the API gives it.
type App struct {
	app.Status
	// Link admits visitors to a private preview. Only a deploy sets it.
	Link    string    `json:"link,omitempty"`
	Removed time.Time `json:"removed,omitzero"`
}

// Filter selects apps. The zero value is all that have not been removed.
type Filter struct {
	Name      string    `query:"name"` // a part of it
	State     app.State `query:"state"`
	PreviewOf string    `query:"preview_of"`
	Removed   bool      `query:"removed"`
	Offset    int       `query:"offset"`
	Limit     int       `query:"limit"` // zero is no limit
}

// Page is a part of the apps that match a filter, by name.
type Page struct {
	Apps  []App `json:"apps"`
	Total int   `json:"total"`
}

// Info describes a server.
type Info struct {
	Version string `json:"version"`
	Node    string `json:"node"`
	Domain  string `json:"domain"`
	VMM     string `json:"vmm"`
	Accel   string `json:"accel"`
}

// Totals sums up the apps.
type Totals struct {
	Apps   int               `json:"apps"`
	States map[app.State]int `json:"states"`

	MemoryBudgetBytes int64 `json:"memory_budget_bytes"`
	MemoryUsedBytes   int64 `json:"memory_used_bytes"`
	// MemorySavedBytes is the memory of the apps that have no VM.
	MemorySavedBytes int64 `json:"memory_saved_bytes"`
	DiskUsedBytes    int64 `json:"disk_used_bytes"`
	// DiskSavedBytes is the full size of all disks and memory images, less DiskUsedBytes.
	DiskSavedBytes int64 `json:"disk_saved_bytes"`
}

// Settings is what an operator has set for an app, apart from its variables.
type Settings struct {
	Domains       []string         `json:"domains"`
	Ports         []app.TCPPort    `json:"ports"`
	Allow         []netip.AddrPort `json:"allow"`
	Access        string           `json:"access"`
	ForwardAuth   string           `json:"forward_auth,omitempty"`
	CronOn        bool             `json:"cron_on"`
	Cron          []app.Cron       `json:"cron"`
	PreviewSource string           `json:"preview_source,omitempty"`
}

// The modes of Access.
const (
	Public      = "public"
	Private     = "private"
	Password    = "password"
	ForwardAuth = "forward-auth"
)

// Access says who may visit an app. Setting it revokes the links and sessions given out before.
type Access struct {
	Mode     string `json:"mode"`
	Password string `json:"password,omitempty"`
	URL      string `json:"url,omitempty"`
}

// Share asks for a link to a private app.
type Share struct {
	TTL app.Duration `json:"ttl"`
}

// Link admits its holder to a private app.
type Link struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

// Create asks for an app from a template's current seed.
type Create struct {
	Name string `json:"name"`
	From string `json:"from"`
}

// Named gives the name of another app.
type Named struct {
	Name string `json:"name"`
}

// Sleep says how deeply an app is to sleep.
type Sleep struct {
	To app.State `json:"to"`
}

// Rollback names a generation by a prefix; empty is the one before the live one.
type Rollback struct {
	Generation string `json:"generation"`
}

// Restore names a checkpoint.
type Restore struct {
	Checkpoint string `json:"checkpoint"`
}

// EnvChange edits the variables of an app, or those that its previews get.
type EnvChange struct {
	Set      map[string]string `json:"set,omitempty"`
	Unset    []string          `json:"unset,omitempty"`
	Previews bool              `json:"previews,omitempty"`
}

// Switch turns something on or off.
type Switch struct {
	On bool `json:"on"`
}

// Resize gives a volume's new size.
type Resize struct {
	SizeBytes int64 `json:"size_bytes"`
}

// Release is an entry of an app's history.
type Release struct {
	app.ReleaseNote
	Live bool `json:"live"`
}

// Digests lists blobs by SHA256.
type Digests struct {
	Digests []string `json:"digests"`
	// Node, in an answer, is the one that lacks them. The upload and the deploy must name it.
	Node string `json:"node,omitempty"`
}

// Token is a token of the remote API. Secret is set only when it has just been made.
type Token struct {
	Name       string    `json:"name"`
	PreviewsOf string    `json:"previews_of,omitempty"`
	Created    time.Time `json:"created,omitzero"`
	Secret     string    `json:"token,omitempty"`
}

// Frame is one line of a long call's answer: progress, and at last a result or an error.
type Frame[T any] struct {
	Progress string `json:"progress,omitempty"`
	Result   *T     `json:"result,omitempty"`
	Error    *Error `json:"error,omitempty"`
}
