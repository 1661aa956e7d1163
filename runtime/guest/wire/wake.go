package wire

// Wake is the one message that WakePort takes, in little-endian order and in one segment. Init
// hands its parts to the kernel where they lie, so it has the layout of the kernel's structures.
type Wake struct {
	// A struct timespec.
	Seconds, Nanoseconds int64
	// A struct rand_pool_info.
	EntropyBits, SeedBytes int32
	Seed                   [32]byte
	Task                   Task
}

// Identity may follow a Wake, in the same segment.
type Identity struct {
	Name  Text // of the app and of the host, with a newline
	Hosts Text // the content of /etc/hosts
	URL   Text
}

// Text is the first Size of its Bytes.
type Text struct {
	Size  uint16
	Bytes [382]byte
}

// Task is what a Wake asks for.
type Task uint64

const (
	TaskWake      Task = iota // set the clock and reseed the generator
	TaskWakeReset             // that, and reset outbound connections
	TaskSync                  // sync the disks and fall quiet, ready for a snapshot
	TaskStandBy               // keep this connection, on which the next message may come
)

// The answer to a Wake is one of these bytes.
const (
	WakeDone   = 'y'
	WakeFailed = 'n'
	WakeUnread = 'u' // a TaskSync is done, and there is output that the host has not taken
)
