package kernel

// arguments are the kernel's, for every VMM.
var arguments = []string{
	// The console is slow, so it takes only errors. A panic resets the machine, which ends the VMM.
	"console=ttyS0", "quiet", "panic=-1", "oops=panic", "reboot=t",

	// A guest has one tenant, so nothing in it needs guarding from the rest of it.
	"mitigations=off", "audit=0", "lsm=capability", "init_on_alloc=0", "randomize_kstack_offset=off",

	// Work that would run at a wake, because timers fire and the clock jumps.
	"nowatchdog", "tsc=reliable", "psi=0", "noautogroup", "rcupdate.rcu_cpu_stall_suppress=1",

	// Work that would lengthen the boot.
	"cryptomgr.notests", "no_timer_check", "pci=off", "8250.nr_uarts=1", "rcupdate.rcu_expedited=1",

	// A huge page would put 2 MiB into the memory image for each byte touched.
	"transparent_hugepage=madvise",
}
