package qemu

import (
	"fmt"

	"torpor/runtime/jail"
	"torpor/runtime/vmm"
)

// command is a QMP request. None holds a user's text.
type command string

const (
	// With "oob", QEMU reads up to eight commands ahead of the one that it runs.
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

func commandf[T int | int64](format string, n T) command { return command(fmt.Sprintf(format, n)) }

// startup gives the machine its memory and disks, builds it, and boots it or loads its state.
func startup(shape vmm.Shape, boot bool) []command {
	commands := []command{
		commandf(`{"execute":"object-add","arguments":{"qom-type":"memory-backend-file","id":"m","share":true,"mem-path":"`+memoryPath+`","size":%d}}`, shape.Memory),
		`{"execute":"qom-set","arguments":{"path":"/machine","property":"memory-backend","value":"m"}}`,
	}
	for i := range shape.Disks {
		commands = append(commands, command(fmt.Sprintf(
			`{"execute":"blockdev-add","arguments":{"driver":"file","node-name":%q,"filename":"%s/%s%d","discard":"unmap","locking":"off","drop-cache":false}}`,
			diskNode(i), jail.FilesDir, vmm.DiskPrefix, i)))
	}
	commands = append(commands, build, ignoreShared)
	if boot {
		return commands
	}
	return append(commands, commandf(`{"execute":"migrate-incoming","arguments":{"uri":"fd:%d"}}`, incomingFD))
}
