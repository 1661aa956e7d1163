package kernel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pierrec/lz4/v4"
)

func TestLoadSaysToRunSetup(t *testing.T) {
	t.Setenv("TORPOR_CACHE", t.TempDir())
	if _, err := Load("torpor-init"); !errors.Is(err, ErrNotInstalled) {
		t.Error(err)
	}
}

func TestSetupWithoutMmdebstrapSaysSoAndLeavesNothing(t *testing.T) {
	t.Setenv("TORPOR_CACHE", t.TempDir())
	t.Setenv("PATH", "")
	err := Setup(t.Context(), io.Discard)
	if left, _ := os.ReadDir(CacheDir()); err == nil || !strings.Contains(err.Error(), "apt-get install mmdebstrap") || len(left) != 0 {
		t.Errorf("got %v, and left %v", err, left)
	}
}

func TestTheInitramfsHoldsAStaticInit(t *testing.T) {
	if !Installed() {
		t.Skip(ErrNotInstalled)
	}
	program := filepath.Join(kernelDir(), busyboxName)
	archive, err := initramfs(kernelDir(), program)
	if err != nil {
		t.Fatal(err)
	}
	unpack := exec.Command(program, "cpio", "-id")
	unpack.Dir, unpack.Stdin = t.TempDir(), bytes.NewReader(archive)
	if out, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	got, _ := os.ReadFile(filepath.Join(unpack.Dir, "init"))
	want, _ := os.ReadFile(program)
	if loaded, _ := os.ReadDir(filepath.Join(unpack.Dir, "modules")); !bytes.Equal(got, want) || len(loaded) != len(modules) {
		t.Errorf("init has %d bytes of %d, and the modules are %v", len(got), len(want), loaded)
	}
	if _, err := Load("/bin/sh"); err == nil || !strings.Contains(err.Error(), "CGO_ENABLED=0") {
		t.Errorf("with a dynamically linked init: %v", err)
	}
}

func FuzzUnpackBzImage(f *testing.F) {
	const kernel = "\x7fELF and the rest"
	var payload bytes.Buffer
	packer := lz4.NewWriter(&payload)
	optionErr := packer.Apply(lz4.LegacyOption(true))
	_, writeErr := io.WriteString(packer, kernel)
	if err := errors.Join(optionErr, writeErr, packer.Close()); err != nil {
		f.Fatal(err)
	}
	image := make([]byte, 1024)
	image[setupSectorsAt] = 1
	binary.LittleEndian.PutUint32(image[payloadLengthAt:], uint32(payload.Len()+4))
	image = binary.LittleEndian.AppendUint32(append(image, payload.Bytes()...), uint32(len(kernel)))
	if got, err := unpackBzImage(image); string(got) != kernel {
		f.Fatalf("got %q, %v", got, err)
	}
	f.Add(image)
	f.Add(image[:1030])
	f.Fuzz(func(t *testing.T, image []byte) {
		if got, err := unpackBzImage(image); err == nil && !bytes.HasPrefix(got, []byte("\x7fELF")) {
			t.Errorf("accepted %.9q", got)
		}
	})
}
