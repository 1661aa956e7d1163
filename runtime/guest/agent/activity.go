package agent

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

func (a *agent) activity() wire.Activity {
	return wire.Activity{
		CPU:   time.Duration(readCounter(workGroup+"/cpu.stat", "usage_usec")) * time.Microsecond,
		Bytes: a.traffic.bytes(),
		Held:  unix.Access(awakeFile, unix.F_OK) == nil,
	}
}

// traffic counts the bytes of outbound connections. The network card's counters would include
// visitors and init, and the sockets' own would miss those that close between two looks, so a
// BPF program on the processes' cgroup does the counting.
type traffic struct {
	once    sync.Once
	err     error
	counter atomic.Pointer[atomic.Uint64] // in memory shared with the program
}

func (t *traffic) bytes() uint64 {
	if counter := t.counter.Load(); counter != nil {
		return counter.Load()
	}
	return 0
}

// start begins counting. It is not part of the boot, because build VMs have no use for it.
func (t *traffic) start() error {
	t.once.Do(func() {
		if err := t.attach(); err != nil {
			t.err = fmt.Errorf("count outbound traffic: %w", err)
		}
	})
	return t.err
}

// instruction is the kernel's struct bpf_insn.
type instruction struct {
	code, registers uint8 // the destination is the low half
	offset          int16
	value           int32
}

// countingProgram adds a packet's length to the map's one value, unless the packet is on
// loopback or its local port is below those that connections are opened from.
func countingProgram(counter int) []instruction {
	const (
		lengthAt, interfaceAt, localPortAt = 0, 40, 136 // in a struct __sk_buff
		loopback, firstEphemeralPort       = 1, 32768
		load                               = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W
	)
	return []instruction{
		{load, 0x12, interfaceAt, 0},
		{unix.BPF_JMP | unix.BPF_JEQ, 0x02, 6, loopback},
		{load, 0x12, localPortAt, 0},
		{unix.BPF_JMP | unix.BPF_JLT, 0x02, 4, firstEphemeralPort},
		{load, 0x12, lengthAt, 0},
		{unix.BPF_LD | unix.BPF_IMM | unix.BPF_DW, unix.BPF_PSEUDO_MAP_VALUE<<4 | 1, 0, int32(counter)},
		{},
		{unix.BPF_STX | unix.BPF_ATOMIC | unix.BPF_DW, 0x21, 0, unix.BPF_ADD},
		{unix.BPF_ALU64 | unix.BPF_MOV, 0x00, 0, 1}, // let the packet pass
		{unix.BPF_JMP | unix.BPF_EXIT, 0, 0, 0},
	}
}

func (t *traffic) attach() error {
	counter, err := bpf(unix.BPF_MAP_CREATE, &struct{ kind, keySize, valueSize, entries, flags uint32 }{
		unix.BPF_MAP_TYPE_ARRAY, 4, 8, 1, unix.BPF_F_MMAPABLE})
	if err != nil {
		return err
	}
	page, err := unix.Mmap(counter, 0, unix.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	t.counter.Store((*atomic.Uint64)(unsafe.Pointer(&page[0])))
	code := countingProgram(counter)
	program, err := bpf(unix.BPF_PROG_LOAD, &struct {
		kind, length uint32
		code         *instruction
		licence      *byte
	}{unix.BPF_PROG_TYPE_CGROUP_SKB, uint32(len(code)), &code[0], new(byte)})
	if err != nil {
		return err
	}
	return onDir(workGroup, func(group int) error {
		type attachment struct{ target, program, hook uint32 }
		_, in := bpf(unix.BPF_PROG_ATTACH, &attachment{uint32(group), uint32(program), unix.BPF_CGROUP_INET_INGRESS})
		_, out := bpf(unix.BPF_PROG_ATTACH, &attachment{uint32(group), uint32(program), unix.BPF_CGROUP_INET_EGRESS})
		return errors.Join(in, out)
	})
}

func bpf[T any](command uintptr, attributes *T) (int, error) {
	for {
		fd, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
		if errno == 0 {
			return int(fd), nil
		}
		// The verifier gives up when a signal arrives.
		if errno != unix.EAGAIN {
			return 0, errno
		}
	}
}
