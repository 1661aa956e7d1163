// Package app holds the types that every other package shares, and reads torpor.toml.
package app

// Config is a template's torpor.toml. In a Release it is resolved: defaults and the image's
// own settings are filled in, so running an app needs nothing else.
type Config struct {
	Name        string   `toml:"name" json:"name,omitempty"`
	Image       string   `toml:"image" json:"image,omitempty"`
	Packages    []string `toml:"packages" json:"packages,omitempty"`
	Dockerfile  string   `toml:"dockerfile" json:"dockerfile,omitempty"`
	Build       []string `toml:"build" json:"build,omitempty"`
	BuildMemory Size     `toml:"build_memory" json:"build_memory,omitempty"`
	Release     string   `toml:"release" json:"release,omitempty"`
	Command     Command  `toml:"command" json:"command,omitempty"`
	Workdir     string   `toml:"workdir" json:"workdir,omitempty"`
	User        string   `toml:"user" json:"user,omitempty"`
	Port        int      `toml:"port" json:"port,omitempty"`
	Memory      Size     `toml:"memory" json:"memory,omitempty"`
	CPUs        int      `toml:"cpus" json:"cpus,omitempty"`
	Disk        Size     `toml:"disk" json:"disk,omitempty"`
	HugePages   bool     `toml:"huge_pages" json:"huge_pages,omitempty"`
	// AlwaysOn apps never sleep by themselves, and start with the server.
	AlwaysOn bool `toml:"always_on" json:"always_on,omitempty"`
	// Stateless apps may start from their last durable state when their node dies.
	Stateless bool `toml:"stateless" json:"stateless,omitempty"`
	// RequestTimeout bounds the wait for the app's response headers; zero is no limit.
	RequestTimeout Duration `toml:"request_timeout" json:"request_timeout,omitempty"`
	// Warmup lists the paths requested before the seed is taken.
	Warmup []string `toml:"warmup" json:"warmup,omitempty"`
	// Include lists patterns of files that are uploaded although an ignore file names them.
	Include []string `toml:"include" json:"include,omitempty"`
	// Function is a file that exports a handler; Static is a directory served as it is.
	Function string `toml:"function" json:"function,omitempty"`
	Static   string `toml:"static" json:"static,omitempty"`

	Env         map[string]string `toml:"env" json:"env,omitempty"`
	Health      Health            `toml:"health" json:"health,omitzero"`
	Idle        Idle              `toml:"idle" json:"idle,omitzero"`
	Hooks       Hooks             `toml:"hooks" json:"hooks,omitzero"`
	Checkpoints Schedule          `toml:"checkpoints" json:"checkpoints,omitzero"`
	Volumes     []Volume          `toml:"volumes" json:"volumes,omitempty"`
	Services    []Service         `toml:"services" json:"services,omitempty"`
	Cron        []Cron            `toml:"cron" json:"cron,omitempty"`
	Answers     []Answer          `toml:"answers" json:"answers,omitempty"`
	Preview     PreviewConfig     `toml:"preview" json:"preview,omitzero"`
}

// Command is an argument list. In torpor.toml a string stands for `sh -c STRING`.
type Command []string

// Health says when a started app is ready. Without a path, it is when the port accepts.
type Health struct {
	Path    string   `toml:"path" json:"path,omitempty"`
	Timeout Duration `toml:"timeout" json:"timeout,omitempty"`
}

// Idle gives the time since the last request at which an app takes each step into sleep.
type Idle struct {
	Pause     Duration `toml:"pause" json:"pause,omitempty"`
	Hibernate Duration `toml:"hibernate" json:"hibernate,omitempty"`
	Archive   Duration `toml:"archive" json:"archive,omitempty"`
}

// Hooks are shell commands run in the guest around a sleep.
type Hooks struct {
	BeforeSleep string `toml:"before_sleep" json:"before_sleep,omitempty"`
	AfterWake   string `toml:"after_wake" json:"after_wake,omitempty"`
}

// Schedule says how often an app with volumes is checkpointed, and how many are kept.
type Schedule struct {
	Every Duration `toml:"every" json:"every,omitempty"`
	Keep  int      `toml:"keep" json:"keep,omitempty"`
}

// Volume is a disk that outlives deploys and rollbacks.
type Volume struct {
	Name string `toml:"name" json:"name"`
	Path string `toml:"path" json:"path"`
	Size Size   `toml:"size" json:"size,omitempty"`
}

// Service is a process that runs beside the app, in its VM. With an image or packages it
// has a root disk of its own; otherwise it shares the app's.
type Service struct {
	Name     string            `toml:"name" json:"name"`
	Image    string            `toml:"image" json:"image,omitempty"`
	Packages []string          `toml:"packages" json:"packages,omitempty"`
	Command  Command           `toml:"command" json:"command,omitempty"`
	Workdir  string            `toml:"workdir" json:"workdir,omitempty"`
	User     string            `toml:"user" json:"user,omitempty"`
	Env      map[string]string `toml:"env" json:"env,omitempty"`
	Port     int               `toml:"port" json:"port,omitempty"`
	Volumes  []Volume          `toml:"volumes" json:"volumes,omitempty"`
}

// Cron wakes the app on a schedule and runs a shell command in it.
type Cron struct {
	Schedule string `toml:"schedule" json:"schedule"`
	Command  string `toml:"command" json:"command"`
}

// Answer is a rule by which the gateway answers a monitor or crawler, so that the app sleeps on.
type Answer struct {
	Path      string `toml:"path" json:"path,omitempty"`
	UserAgent string `toml:"user_agent" json:"user_agent,omitempty"`
	Status    int    `toml:"status" json:"status,omitempty"`
	Body      string `toml:"body" json:"body,omitempty"`
}

// PreviewConfig holds what differs in previews.
type PreviewConfig struct {
	Env map[string]string `toml:"env" json:"env,omitempty"`
}
