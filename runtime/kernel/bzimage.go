package kernel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/pierrec/lz4/v4"
)

// Places in the header of the x86 boot protocol.
const (
	setupSectorsAt  = 0x1f1
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
)

const maxImage = 256 << 20

// unpackBzImage returns the ELF kernel inside a bzImage. Booting that saves the guest from
// decompressing itself, and is the only form that Firecracker takes.
func unpackBzImage(image []byte) ([]byte, error) {
	if len(image) < payloadLengthAt+4 {
		return nil, errors.New("the image is too short to be a bzImage")
	}
	start := (int(image[setupSectorsAt])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadOffsetAt:]))
	// The payload ends with its unpacked size, which is no part of the LZ4 stream.
	end := start + int(binary.LittleEndian.Uint32(image[payloadLengthAt:])) - 4
	if end < start || end > len(image) {
		return nil, errors.New("the bzImage's payload lies outside it")
	}
	elf, err := io.ReadAll(io.LimitReader(lz4.NewReader(bytes.NewReader(image[start:end])), maxImage))
	if err != nil {
		return nil, fmt.Errorf("the bzImage's payload is not LZ4: %w", err)
	}
	if !bytes.HasPrefix(elf, []byte("\x7fELF")) {
		return nil, errors.New("the bzImage's payload is not an ELF file")
	}
	return elf, nil
}
