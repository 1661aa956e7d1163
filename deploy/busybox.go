package deploy

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"torpor/runtime/kernel"
)

const caBundle = "etc/ssl/certs/ca-certificates.crt"

// makeBusybox writes a tar file of the smallest base.
func makeBusybox(ctx context.Context, target string) error {
	init, err := kernel.FindInit()
	if err != nil {
		return err
	}
	assets, err := kernel.Load(init)
	if err != nil {
		return err
	}
	program, readErr := os.ReadFile(assets.Busybox)
	applets, err := exec.CommandContext(ctx, assets.Busybox, "--list").Output()
	if err := cmp.Or(readErr, err); err != nil {
		return fmt.Errorf("read busybox: %w", err)
	}
	certificates, err := os.ReadFile("/" + caBundle)
	if err != nil {
		return fmt.Errorf("guests get this machine's CA certificates: apt-get install ca-certificates: %w", err)
	}

	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	add := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		err = cmp.Or(err, archive.WriteHeader(&header))
		_, writeErr := archive.Write(content)
		err = cmp.Or(err, writeErr)
	}
	for dir, mode := range map[string]int64{"root": 0o700, "home": 0o755, "tmp": 0o1777, "var/tmp": 0o1777, "var/log": 0o755} {
		add(tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: mode}, nil)
	}
	links := map[string]string{"sbin": "bin", "usr/bin": "../bin", "usr/sbin": "../bin", "var/run": "../run"}
	for applet := range strings.FieldsSeq(string(applets)) {
		links["bin/"+applet] = "busybox"
	}
	delete(links, "bin/busybox")
	for name, link := range links {
		add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: link, Mode: 0o777}, nil)
	}
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, program)
	add(tar.Header{Name: caBundle, Mode: 0o644}, certificates)
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, []byte("root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/false\n"))
	add(tar.Header{Name: "etc/group", Mode: 0o644}, []byte("root:x:0:\nnogroup:x:65534:\n"))
	if err := cmp.Or(err, archive.Close()); err != nil {
		return err
	}
	return os.WriteFile(target, data.Bytes(), 0o644)
}
