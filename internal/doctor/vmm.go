package doctor

import (
	"context"
	"slices"

	"torpor/runtime"
	"torpor/runtime/kernel"
)

// checkChosenVMM says whether --vmm can be honoured. It boots nothing where QEMU will do.
func checkChosenVMM(ctx context.Context, vmm string) Finding {
	qemu := checkProgram("qemu-system-x86_64", "qemu-system-x86", Failed)
	if vmm != "firecracker" && qemu.Level == OK {
		return qemu
	}
	if vmm != "qemu" {
		firecracker := find(runtime.Probe(ctx), "firecracker", "kvm")
		// Without a guest kernel there is no verdict yet.
		if firecracker.Err == nil || firecracker.Version != "" && !kernel.Installed() {
			return Finding{Name: "Firecracker", Level: OK}
		} else if vmm == "firecracker" {
			f := explained("Firecracker", Failed, firecracker.Err)
			f.Detail = "Firecracker cannot run: " + f.Detail
			f.Fix += "; or use --vmm qemu"
			return f
		}
	}
	qemu.Detail = "QEMU (qemu-system-x86_64) is not on PATH"
	return qemu
}

func find(options []runtime.Option, vmm, accel string) runtime.Option {
	return options[slices.IndexFunc(options, func(o runtime.Option) bool { return o.VMM == vmm && o.Accel == accel })]
}

func checkVMMs(ctx context.Context) []Finding { return describeVMMs(runtime.Probe(ctx)) }

func describeVMMs(options []runtime.Option) []Finding {
	firecracker, accelerated, emulated := find(options, "firecracker", "kvm"), find(options, "qemu", "kvm"), find(options, "qemu", "emulated")
	describe := func(name string, o runtime.Option, otherwise Level) Finding {
		if o.Err != nil {
			return explained(name, otherwise, o.Err)
		}
		return Finding{Name: name, Level: OK, Detail: o.Version}
	}
	withoutQEMU := Failed
	if firecracker.Err == nil {
		withoutQEMU = Note
	}
	findings := []Finding{describe("QEMU", emulated, withoutQEMU), describe("Firecracker", firecracker, Note)}
	switch {
	case firecracker.Err == nil || accelerated.Err == nil:
		return append(findings, Finding{Name: "KVM", Level: OK, Detail: "a guest has booted on it"})
	case emulated.Err != nil:
		return append(findings, Finding{Name: "KVM", Level: Note, Detail: "not tried, for want of a VMM that works"})
	}
	return append(findings, explained("KVM", Warning, accelerated.Err), Finding{
		"isolation", Warning,
		"guests will be emulated, which is slow and no security boundary; only the sandbox around QEMU confines them",
		"run only code that you trust, or use a machine where KVM works",
	})
}
