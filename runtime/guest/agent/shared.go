package agent

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest"
)

// These are at the same paths in init's root and in every other.
const (
	sharedDir    = "/run/torpor"
	busybox      = sharedDir + "/busybox"
	awakeFile    = sharedDir + "/awake"
	hostsFile    = "/etc/hosts"
	hostnameFile = "/etc/hostname"
	resolverFile = "/etc/resolv.conf"
)

func makeSharedFiles() error {
	return errors.Join(
		os.MkdirAll("/etc", 0o755),
		os.WriteFile(resolverFile, []byte("nameserver "+guest.Gateway+"\n"), 0o644),
		os.WriteFile(busybox, nil, 0o755),
		unix.Mount("/busybox", busybox, "", unix.MS_BIND, ""),
		setHostname("torpor"),
	)
}

// setHostname writes its files in place, because they are mounted in the roots. The first
// name stays valid: a copied process may have remembered it.
func setHostname(name string) error {
	const longest = 64
	name = name[:min(len(name), longest)]
	hosts := "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" + guest.Address + "\t"
	if name != "torpor" {
		hosts += name + " "
	}
	return errors.Join(
		unix.Sethostname([]byte(name)),
		overwrite(hostnameFile, name+"\n"),
		overwrite(hostsFile, hosts+"torpor\n"),
	)
}

// overwrite changes a file's content with no moment at which it is empty.
func overwrite(path, content string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Truncate(int64(len(content))), file.Close())
}

func identify(name, url string) error {
	return errors.Join(setHostname(name), overwrite(sharedDir+"/app", name), overwrite(sharedDir+"/url", url))
}
