package uffd

import (
	"encoding/binary"
	"runtime"
	"unsafe"

	"github.com/loopholelabs/userfaultfd-go/pkg/constants"
	"golang.org/x/sys/unix"
)

// What userfaultfd-go's bindings lack, from linux/userfaultfd.h.
const (
	eventRemove   = 0x15
	ioctlZeroPage = 0xc020aa04
)

// event is a page fault at start, or the removal of the addresses from start to end.
type event struct {
	kind       uint8
	start, end uint64
}

// readEvents appends the waiting events, and returns EAGAIN if there are none.
func readEvents(fd uintptr, events []event) ([]event, error) {
	var messages [16]constants.UffdMsg
	const size = int(unsafe.Sizeof(messages[0]))
	n, err := unix.Read(int(fd), unsafe.Slice((*byte)(unsafe.Pointer(&messages)), len(messages)*size))
	for i := range max(n, 0) / size {
		arg := constants.GetMsgArg(&messages[i])
		e := event{uint8(constants.GetMsgEvent(&messages[i])), binary.NativeEndian.Uint64(arg[:]), binary.NativeEndian.Uint64(arg[8:])}
		if e.kind == constants.UFFD_EVENT_PAGEFAULT {
			e.start = e.end // the first word is its flags
		}
		events = append(events, e)
	}
	return events, err
}

// copyPages installs data, which must be on the heap, and returns how much of it. Like
// zeroPages, it wakes whoever waits for those pages. constants.NewUffdioCopy would do only
// for a length that is a power of two.
func copyPages(fd uintptr, address uint64, data []byte) (int64, error) {
	request := struct {
		dst, src, len, mode uint64
		done                int64
	}{dst: address, src: uint64(uintptr(unsafe.Pointer(&data[0]))), len: uint64(len(data))}
	err := ioctl(fd, constants.UFFDIO_COPY, unsafe.Pointer(&request))
	runtime.KeepAlive(data)
	return max(request.done, 0), err
}

// zeroPages maps the kernel's shared page of zeros, which costs no memory.
func zeroPages(fd uintptr, address uint64, length int) (int64, error) {
	request := struct {
		start, len, mode uint64
		done             int64
	}{start: address, len: uint64(length)}
	err := ioctl(fd, ioctlZeroPage, unsafe.Pointer(&request))
	return max(request.done, 0), err
}

func ioctl(fd, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
