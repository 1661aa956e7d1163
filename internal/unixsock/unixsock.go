// Package unixsock uses unix sockets whose paths may be longer than the 107 bytes of an address.
package unixsock

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// Listen replaces the socket at path with one that only its owner can use. The caller removes it.
func Listen(path string) (net.Listener, error) {
	os.Remove(path) // if this fails, so does the listen
	listener, err := throughDir(path, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short})
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return throughDir(path, func(short string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", short)
	})
}

func throughDir[T any](path string, use func(short string) (T, error)) (T, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return *new(T), err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
