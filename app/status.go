package app

import "time"

// State is where an app is in its life.
type State string

// The states, from awake to deepest asleep.
const (
	Running    State = "running"
	Paused     State = "paused"
	Hibernated State = "hibernated"
	Archived   State = "archived"
	Failed     State = "failed"
)

// Status is an app as users see it.
type Status struct {
	Name        string `json:"name"`
	URL         string `json:"url"`
	State       State  `json:"state"`
	Generation  string `json:"generation"`
	Node        string `json:"node"`
	DiskBytes   int64  `json:"disk_bytes"`
	AwakeReason string `json:"awake_reason"`
	Error       string `json:"error"`

	MemoryBytes int64     `json:"memory_bytes"`
	WokenBy     string    `json:"woken_by,omitempty"`
	LastRequest time.Time `json:"last_request,omitzero"`
	// Durable is the instant of the newest state that the store holds.
	Durable   time.Time `json:"durable,omitzero"`
	PreviewOf string    `json:"preview_of,omitempty"`
	Expires   time.Time `json:"expires,omitzero"`
	Private   bool      `json:"private,omitempty"`
}

// Checkpoint is a restorable point in an app's life.
type Checkpoint struct {
	ID          string    `json:"id"`
	Created     time.Time `json:"created"`
	Reason      string    `json:"reason"`
	Generation  string    `json:"generation"`
	ResumeGapMS float64   `json:"resume_gap_ms"`
	DiskBytes   int64     `json:"disk_bytes"`
	Memory      bool      `json:"memory"`  // false: a restore boots from the disks
	Local       bool      `json:"local"`   // restorable from this node's disk
	Durable     bool      `json:"durable"` // in the store
}

// VolumeStatus is a volume as users see it. Path is empty if the live release does not mount it.
type VolumeStatus struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Size Size   `json:"size"`
}

// Event is something that happened to an app.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Message string    `json:"message"`
	Wake    *Wake     `json:"wake,omitempty"`
}

// Wake tells how an app was woken.
type Wake struct {
	From   string    `json:"from"` // paused, hibernated, archived or boot
	Start  time.Time `json:"start"`
	Stages []Stage   `json:"stages"` // back to back, from Start
}

// FromBoot is the Wake.From of an app that had no snapshot to restore.
const FromBoot = "boot"

// Stage is one step of a wake.
type Stage struct {
	Name string  `json:"name"`
	MS   float64 `json:"ms"`
}
