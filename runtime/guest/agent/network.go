package agent

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest"
)

const nic = "eth0"

var (
	ownAddress = netip.MustParseAddr(guest.Address)
	gateway    = netip.MustParseAddr(guest.Gateway)
)

// arpRequest is the kernel's struct arpreq.
type arpRequest struct {
	address  unix.RawSockaddrInet4
	hardware struct {
		family uint16
		mac    [14]byte
	}
	flags  int32
	_      unix.RawSockaddrInet4
	device [unix.IFNAMSIZ]byte
}

// routeEntry is the kernel's struct rtentry.
type routeEntry struct {
	_                          uint64
	destination, gateway, mask unix.RawSockaddrInet4
	flags                      uint16
	_                          [62]byte
}

func ioctl[T any](fd int, request uintptr, arg *T) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg)))
	runtime.KeepAlive(arg)
	if errno != 0 {
		return errno
	}
	return nil
}

// configure gives do a socket, through which the network is set up.
func configure(do func(fd int) error) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = do(fd)
	}
	if err != nil {
		return fmt.Errorf("set up the network: %w", err)
	}
	return nil
}

func setAddress(fd int, request uint, address []byte) error {
	req, err := unix.NewIfreq(nic)
	if err != nil {
		return err
	}
	return errors.Join(req.SetInet4Addr(address), unix.IoctlIfreq(fd, request, req))
}

func linkUp(fd int, name string) error {
	req, err := unix.NewIfreq(name)
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req)
}

// addressNetwork does all that can be done while the link is down.
func addressNetwork() error {
	const complete, permanent = 0x02, 0x04
	mac, err := net.ParseMAC(guest.GatewayMAC)
	if err != nil {
		return err
	}
	neighbour := arpRequest{address: unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: gateway.As4()}, flags: complete | permanent}
	neighbour.hardware.family = unix.ARPHRD_ETHER
	copy(neighbour.hardware.mac[:], mac)
	copy(neighbour.device[:], nic)
	return configure(func(fd int) error {
		return errors.Join(
			linkUp(fd, "lo"),
			setAddress(fd, unix.SIOCSIFADDR, ownAddress.AsSlice()),
			setAddress(fd, unix.SIOCSIFNETMASK, net.CIDRMask(guest.PrefixLen, 32)),
			ioctl(fd, unix.SIOCSARP, &neighbour),
			disableCoalescing(fd),
		)
	})
}

// disableCoalescing turns GRO off. The host already hands over large segments, so it would only
// be more code for every packet.
func disableCoalescing(fd int) error {
	var req struct {
		name  [unix.IFNAMSIZ]byte
		value *[2]uint32
		_     [16]byte
	}
	copy(req.name[:], nic)
	req.value = &[2]uint32{unix.ETHTOOL_SGRO, 0}
	return ioctl(fd, unix.SIOCETHTOOL, &req)
}

func connectNetwork() error {
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := routeEntry{
		destination: anywhere,
		mask:        anywhere,
		gateway:     unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: gateway.As4()},
		flags:       unix.RTF_UP | unix.RTF_GATEWAY,
	}
	return configure(func(fd int) error { return errors.Join(linkUp(fd, nic), ioctl(fd, unix.SIOCADDRT, &route)) })
}

// listen opens one of init's ports.
func listen(port int) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(
			// A connection is accepted only when its first message is there, which saves a wake-up.
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 30),
			unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: ownAddress.As4()}),
			unix.Listen(fd, unix.SOMAXCONN),
		)
	}
	if err != nil {
		return 0, fmt.Errorf("listen on port %d: %w", port, err)
	}
	return fd, nil
}
