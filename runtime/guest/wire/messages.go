package wire

import "time"

// Op is what a Request asks for.
type Op int

// Each Op is described by the method of guest.Client that has its name.
const (
	OpMount Op = iota + 1
	OpStart
	OpSupervise
	OpWaitPort
	OpCheck
	OpStop
	OpRun
	OpDial // after its Reply, the connection carries the app's bytes
	OpTrim // the part of Sync that is not a TaskSync
	OpActivity
	OpLogs
	OpExtract
	OpArchive
	OpRemove
	OpDataFiles
)

// Request begins a call. An Op uses only the fields that it needs.
type Request struct {
	Op      Op
	Layout  Layout
	Process Process
	// Name is a process's.
	Name      string
	Root, Dir string
	Paths     []string
	Port      int
	Grace     time.Duration
	// Since is a time in Unix nanoseconds, or the place in the log up to which the host has it.
	Since       int64
	TTY, Follow bool
	Window      WindowSize
}

func (r *Request) fields(c *codec) {
	number(c, &r.Op)
	r.Layout.fields(c)
	r.Process.fields(c)
	text(c, &r.Name)
	text(c, &r.Root)
	text(c, &r.Dir)
	list(c, &r.Paths, text)
	number(c, &r.Port)
	number(c, &r.Grace)
	number(c, &r.Since)
	flag(c, &r.TTY)
	flag(c, &r.Follow)
	r.Window.fields(c)
}

// Reply ends a call.
type Reply struct {
	Error    string
	Exit     int
	Activity Activity
	Paths    []string
}

func (r *Reply) fields(c *codec) {
	text(c, &r.Error)
	number(c, &r.Exit)
	number(c, &r.Activity.CPU)
	number(c, &r.Activity.Bytes)
	flag(c, &r.Activity.Held)
	list(c, &r.Paths, text)
}

// Layout says what a VM's disks are for. The first root is the app's.
type Layout struct {
	Roots   []Root
	Volumes []Volume
}

// Root is a disk that processes see as their /.
type Root struct {
	Name string
	Disk int
}

// Volume is a disk that appears at a path in a root. One disk may appear in several.
type Volume struct {
	Disk       int
	Root, Path string
}

func (l *Layout) fields(c *codec) {
	list(c, &l.Roots, func(c *codec, r *Root) {
		text(c, &r.Name)
		number(c, &r.Disk)
	})
	list(c, &l.Volumes, func(c *codec, v *Volume) {
		number(c, &v.Disk)
		text(c, &v.Root)
		text(c, &v.Path)
	})
}

// Process is a program to run.
type Process struct {
	Name string
	Root string // empty for the app's
	Argv []string
	Env  []string // NAME=value; of two with one name, the later counts
	Dir  string   // made if it is missing
	User string   // as in a Dockerfile: a name or number, and optionally ":" and a group's
}

func (p *Process) fields(c *codec) {
	text(c, &p.Name)
	text(c, &p.Root)
	list(c, &p.Argv, text)
	list(c, &p.Env, text)
	text(c, &p.Dir)
	text(c, &p.User)
}

// WindowSize is a terminal's.
type WindowSize struct{ Rows, Cols uint16 }

func (w *WindowSize) fields(c *codec) {
	number(c, &w.Rows)
	number(c, &w.Cols)
}

// Activity is what tells a busy guest from an idle one. Its counts only grow.
type Activity struct {
	CPU   time.Duration // used by every process but init
	Bytes uint64        // sent and received on connections that the guest opened to the outside
	Held  bool          // the app holds itself awake
}

// Ports are TCP ports on which something listens.
type Ports []int

func (p *Ports) fields(c *codec) { list(c, (*[]int)(p), number) }

// LogChunk is whole lines of the log, and the place in it at which they end. A receipt has no text.
type LogChunk struct {
	End  int64
	Text string
}

func (l *LogChunk) fields(c *codec) {
	number(c, &l.End)
	text(c, &l.Text)
}
