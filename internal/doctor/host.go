package doctor

import (
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"torpor/runtime/kernel"
)

func checkRoot() Finding {
	if os.Geteuid() != 0 {
		return Finding{"root", Failed, "the server needs root, for its VMs' networks, mounts and sandboxes", "run it with sudo"}
	}
	return Finding{Name: "root", Level: OK, Detail: "yes"}
}

func checkRedis() Finding {
	f := checkProgram("redis-server", "redis-server", Failed)
	if f.Level != OK {
		f.Fix += ", or name a Redis with --redis"
	}
	return f
}

// checkHost is what every server needs, whatever its flags.
func checkHost() []Finding {
	withoutBootstrap := Failed
	if kernel.Installed() {
		withoutBootstrap = Warning // only templates with Debian packages need it now
	}
	return []Finding{
		checkProgram("mke2fs", "e2fsprogs", Failed),
		checkProgram("mmdebstrap", "mmdebstrap", withoutBootstrap),
		checkInit(),
		checkDevice("FUSE", "/dev/fuse", "fuse"),
		checkDevice("tun", "/dev/net/tun", "tun"),
		checkNftables(),
		checkCgroups(),
	}
}

func checkProgram(program, pkg string, ifMissing Level) Finding {
	path, err := exec.LookPath(program)
	if err != nil {
		return Finding{program, ifMissing, program + " is not on PATH", "run `sudo apt-get install " + pkg + "`"}
	}
	return Finding{Name: program, Level: OK, Detail: path}
}

func checkInit() Finding {
	path, err := kernel.FindInit()
	if err != nil {
		return explained("torpor-init", Failed, err)
	}
	return Finding{Name: "torpor-init", Level: OK, Detail: path}
}

// explained splits an error that is worded "cause: fix".
func explained(name string, level Level, err error) Finding {
	text := err.Error()
	if i := strings.LastIndex(text, ": "); i >= 0 {
		return Finding{name, level, text[:i], text[i+2:]}
	}
	return Finding{Name: name, Level: level, Detail: text}
}

// unusable is a failure, unless it may only be that this is not root.
func unusable(name string, err error, fix string) Finding {
	if os.Geteuid() != 0 {
		return Finding{Name: name, Level: Note, Detail: "only root can check this"}
	}
	return Finding{name, Failed, name + " cannot be used (" + err.Error() + ")", fix}
}

func checkDevice(name, path, module string) Finding {
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return unusable(name, err, "run `sudo modprobe "+module+"`; in a container, pass in "+path)
	}
	device.Close()
	return Finding{Name: name, Level: OK, Detail: path}
}

func checkNftables() Finding {
	if _, err := new(nftables.Conn).ListTables(); err != nil {
		return unusable("nftables", err, "run `sudo modprobe nf_tables`; in a container, grant CAP_NET_ADMIN")
	}
	return Finding{Name: "nftables", Level: OK, Detail: "available"}
}

func checkCgroups() Finding {
	version, dir := "v1", "/sys/fs/cgroup/memory"
	if offered, _ := os.ReadFile("/sys/fs/cgroup/cgroup.controllers"); slices.Contains(strings.Fields(string(offered)), "memory") {
		version, dir = "v2", "/sys/fs/cgroup"
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		f := unusable("cgroups", err, "boot with cgroup_enable=memory; in a container, mount /sys/fs/cgroup writable")
		if f.Level == Failed {
			f.Level = Warning // the server may have been delegated a group further down
		}
		return f
	}
	return Finding{Name: "cgroups", Level: OK, Detail: version + ", with the memory controller"}
}

func checkKernelCache() Finding {
	if !kernel.Installed() {
		return Finding{"guest kernel", Warning, "not in " + kernel.CacheDir() + " yet, so the first start needs the network", "run `sudo torpor setup`"}
	}
	return Finding{Name: "guest kernel", Level: OK, Detail: "in " + kernel.CacheDir()}
}
