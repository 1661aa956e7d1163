package doctor

import (
	"cmp"
	"context"
	"os"
)

func checkVMMInstalled(vmm string) Finding {
	qemu := checkProgram("qemu-system-x86_64", "qemu-system-x86", Failed)
	qemu.Name = "QEMU"
	if qemu.Level != OK {
		qemu.Detail = "QEMU (qemu-system-x86_64) is not on PATH"
	}
	firecracker := checkProgram(cmp.Or(os.Getenv("TORPOR_FIRECRACKER"), "firecracker"), "", Failed)
	if vmm == "firecracker" || vmm == "auto" && firecracker.Level == OK {
		firecracker.Fix = "put firecracker and jailer from one of its releases on PATH, or name it in TORPOR_FIRECRACKER"
		return firecracker
	}
	return qemu
}

func checkVMMs(context.Context) []Finding { return []Finding{checkVMMInstalled("auto")} }
