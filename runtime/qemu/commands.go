package qemu

import (
	"fmt"

	"torpor/runtime/jail"
	"torpor/runtime/vmm"
)

// command is a QMP request. QEMU reads these a byte at a time, with a turn of its event loop
// for each, so they are as short as they can be. None holds a user's text.
type command string

const (
	// With "oob", QEMU reads the next commands while it runs the first.
	negotiate command = `{"execute":"qmp_capabilities","arguments":{"enable":["oob"]}}`
	stop      command = `{"execute":"stop"}`
	cont      command = `{"execute":"cont"}`
	build     command = `{"execute":"x-exit-preconfig"}`

	// Memory is in a shared file, and so stays out of the saved state.
	ignoreShared command = `{"execute":"migrate-set-capabilities","arguments":{"capabilities":[` +
		`{"capability":"x-ignore-shared","state":true},{"capability":"events","state":true}]}}`
	takeSocket command = `{"execute":"getfd","arguments":{"fdname":"s"}}`
	migrate    command = `{"execute":"migrate","arguments":{"uri":"fd:s"}}`

	memoryPath = jail.FilesDir + "/" + vmm.MemoryName
)

var migrateIncoming = commandf(`{"execute":"migrate-incoming","arguments":{"uri":"fd:%d"}}`, incomingFD)

func commandf[T int | int64](format string, n T) command { return command(fmt.Sprintf(format, n)) }

// attach gives the machine its memory and disks, and builds it.
func attach(memory int64, disks int) []command {
	commands := []command{
		commandf(`{"execute":"object-add","arguments":{"qom-type":"memory-backend-file","id":"m","share":true,"mem-path":"`+memoryPath+`","size":%d}}`, memory),
		`{"execute":"qom-set","arguments":{"path":"/machine","property":"memory-backend","value":"m"}}`,
		commandf(`{"execute":"qom-set","arguments":{"path":"/machine","property":"memory","value":{"size":%d}}}`, memory),
	}
	for i := range disks {
		commands = append(commands, command(fmt.Sprintf(
			`{"execute":"blockdev-add","arguments":{"driver":"file","node-name":%q,"filename":"%s/%s%d","discard":"unmap","locking":"off","drop-cache":false}}`,
			diskNode(i), jail.FilesDir, vmm.DiskPrefix, i)))
	}
	return append(commands, build, ignoreShared)
}
