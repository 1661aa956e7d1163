package kernel

// arguments are the kernel's, for every VMM.
var arguments = []string{
	// The console is slow, so it takes only errors. A panic resets the machine, which ends the VMM.
	"console=ttyS0", "quiet", "panic=-1", "oops=panic", "reboot=t",

	// A guest has one tenant, so nothing in it needs guarding from the rest of it.
	"mitigations=off", "audit=0", "lsm=capability", "init_on_alloc=0", "randomize_kstack_offset=off",
	"rodata=off", "hardened_usercopy=off",

	// Code that would run at every wake.
	"nowatchdog", "tsc=reliable", "psi=0", "noautogroup", "cpuidle.off=1", "preempt=none", "noirqdebug",
	"rcupdate.rcu_cpu_stall_suppress=1", "cgroup_disable=memory,cpu,cpuset,io,hugetlb,perf_event,rdma,misc",

	// Work that would lengthen the boot. The tracing files alone take 9 MB of memory.
	"cryptomgr.notests", "no_timer_check", "pci=off", "8250.nr_uarts=1", "rcupdate.rcu_expedited=1",
	"initcall_blacklist=ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs,init_blk_tracer," +
		"pci_arch_init,slab_sysfs_init,init_ima,init_evm,crypto_kdf108_init,blake2s_mod_init,load_system_certificate_list",

	// A huge page would put 2 MiB into the memory image for each byte touched.
	"transparent_hugepage=madvise",
}
