package qemu

import (
	"fmt"

	"torpor/runtime/vmm"
)

// machineRevision is part of the identity. Raise it with any change in this file that a
// saved guest would notice.
const machineRevision = 1

const (
	// x86-64-v2, with the instructions for TLS and entropy. It has no AVX and no "fast strings",
	// which guests would prefer and which are slow to emulate.
	emulatedCPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+rdrand,+rdtscp,+arat,-svm"
	// Only the part in use takes memory. When it fills, everything is translated again.
	translationMiB = 192
	// Without a second interrupt controller there are this many places for devices.
	fewDevices = 8

	// The descriptors that QEMU inherits.
	monitorFD  = 3
	incomingFD = 4
)

// arguments describe a machine with neither memory nor disks. QEMU waits for them before it builds it.
func (d *Driver) arguments(box vmm.Sandbox, shape vmm.Shape) []string {
	devices := []string{
		// With no control queue, a restore does not make the guest announce its address.
		"virtio-net-device,netdev=net,ctrl_vq=off,guest_announce=off,ctrl_rx=off,ctrl_vlan=off,ctrl_rx_extra=off," +
			"ctrl_mac_addr=off,ctrl_guest_offloads=off,mac=" + box.MAC,
		"virtio-balloon-device,free-page-reporting=on",
	}
	for i := range shape.Disks {
		// A full host disk is an error in the guest, where the default would stop it unnoticed.
		devices = append(devices, fmt.Sprintf("virtio-blk-device,drive=%s,num-queues=1,werror=report,rerror=report", diskNode(i)))
	}

	// The RTC stays: without one the kernel spends two seconds looking for it.
	machine := "microvm,acpi=on,pcie=off,usb=off,pit=off,pic=off,rtc=on,x-option-roms=off,auto-kernel-cmdline=off," +
		"suppress-vmdesc=on,mem-merge=off,dump-guest-core=off"
	if len(devices) <= fewDevices {
		machine += ",ioapic2=off"
	}
	accel, cpu, clock := "kvm", "host,-vmx,-svm,pmu=off", ""
	if !d.kvm {
		accel, cpu = fmt.Sprintf("tcg,tb-size=%d", translationMiB), emulatedCPU
		clock = fmt.Sprintf(" tsc_early_khz=%d", ClockKHz()) // the guest has nothing to measure it against
	}

	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-preconfig",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", machine, "-accel", accel, "-cpu", cpu, "-smp", fmt.Sprint(shape.CPUs),
		"-m", fmt.Sprint(shape.Memory >> 20), "-bios", firmwarePath,
		"-global", "apic-common.vapic=off",
		// Opening a disk now, and not the first time at the wake, brings in the code that does it.
		"-blockdev", "driver=file,node-name=rehearsal,read-only=on,locking=off,filename=" + firmwarePath,
		"-global", "migration.announce-rounds=0",
		"-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", monitorFD), "-mon", "monitor,mode=control",
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + box.Tap,
	}
	for _, device := range devices { // the guest numbers them in this order
		args = append(args, "-device", device)
	}
	if box.Kernel == nil {
		return append(args, "-incoming", "defer", "-S")
	}
	return append(args, "-kernel", kernelPath, "-initrd", initrdPath, "-append", box.Kernel.Args+clock)
}

func diskNode(i int) string { return fmt.Sprint("d", i) }
