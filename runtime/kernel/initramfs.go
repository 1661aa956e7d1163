package kernel

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// initramfs returns an archive of init, busybox and the modules, which init loads in the order
// of their names. It is not compressed: copying is quicker for a guest than unpacking.
func initramfs(dir, initPath string) ([]byte, error) {
	init, err := readStatic(initPath)
	if err != nil {
		return nil, err
	}
	busybox, err := os.ReadFile(filepath.Join(dir, busyboxName))
	if err != nil {
		return nil, err
	}
	var archive cpio
	archive.add("init", unix.S_IFREG|0o755, init)
	archive.add("busybox", unix.S_IFREG|0o755, busybox)
	archive.add("modules", unix.S_IFDIR|0o755, nil)
	for i, module := range modules {
		name := filepath.Base(module)
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		archive.add(fmt.Sprintf("modules/%02d-%s", i, name), unix.S_IFREG|0o644, lighten(data))
	}
	archive.add("TRAILER!!!", 0, nil)
	return archive.Bytes(), nil
}

// lighten hides a module's signature and type information, which the guest would spend longer
// checking than loading the module. apt has verified the package that it came from.
func lighten(module []byte) []byte {
	module = bytes.TrimSuffix(module, []byte("~Module signature appended~\n"))
	return bytes.Replace(module, []byte("\x00.BTF\x00"), []byte("\x00.btf\x00"), 1)
}

// readStatic reads a program that must run where there is no C library.
func readStatic(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	program, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || program.Machine != elf.EM_X86_64 ||
		slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%s is not a static x86-64 Linux program: build it with CGO_ENABLED=0", path)
	}
	return data, nil
}

// cpio is an archive in the "newc" format, whose files all belong to root.
type cpio struct{ bytes.Buffer }

func (c *cpio) add(name string, mode int, data []byte) {
	c.WriteString("070701")
	// Inode, mode, user, group, links, time, size, two device numbers, name's size, checksum.
	for _, field := range []int{0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
