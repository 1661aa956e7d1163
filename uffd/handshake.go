package uffd

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	smallPage    = 4 << 10
	hugePage     = 2 << 20
	maxHandshake = 1 << 20
)

// region is a mapping in the VMM, and its place in the source.
type region struct {
	Address  uint64 `json:"base_host_virt_addr"`
	Size     int64  `json:"size"`
	Offset   int64  `json:"offset"`
	PageSize int64  `json:"page_size"`
}

// receive reads Firecracker's handshake: a JSON array of regions, and the descriptor. The
// receiver in userfaultfd-go would drop the former, and leak the latter to child processes.
func receive(conn *net.UnixConn, size int64) ([]region, *os.File, error) {
	first, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := conn.ReadMsgUnix(first, control)
	if err != nil {
		return nil, nil, err
	}
	file, err := descriptor(control[:controlLen])
	if err != nil {
		return nil, nil, err
	}
	regions, err := parseRegions(io.MultiReader(bytes.NewReader(first[:n]), conn), size)
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return regions, file, nil
}

func descriptor(control []byte) (*os.File, error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) != 1 {
		return nil, errors.New("no descriptor was sent")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err == nil && len(fds) == 1 {
		kind, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fds[0]))
		if kind == "anon_inode:[userfaultfd]" && unix.SetNonblock(fds[0], true) == nil {
			return os.NewFile(uintptr(fds[0]), "userfaultfd"), nil
		}
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
	return nil, errors.New("what was sent is not one userfaultfd")
}

func parseRegions(r io.Reader, size int64) ([]region, error) {
	var regions []region
	if err := json.NewDecoder(io.LimitReader(r, maxHandshake)).Decode(&regions); err != nil {
		return nil, err
	}
	if len(regions) == 0 {
		return nil, errors.New("no regions were sent")
	}
	for _, r := range regions {
		page := r.PageSize
		if page != smallPage && page != hugePage || page != regions[0].PageSize {
			return nil, fmt.Errorf("pages of %d bytes are not supported", page)
		}
		if r.Offset < 0 || r.Size <= 0 || r.Size > size-r.Offset || (r.Offset|r.Size|int64(r.Address))%page != 0 {
			return nil, fmt.Errorf("a region of %d bytes at %d is not whole pages of the %d bytes of memory", r.Size, r.Offset, size)
		}
	}
	return regions, nil
}
