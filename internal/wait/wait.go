// Package wait has the waits that a context can cut short.
package wait

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

// For waits that long, and returns nil unless ctx has ended.
func For(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// LockDir makes a directory, and waits until no other process holds it. Closing the result unlocks it.
func LockDir(ctx context.Context, dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	file, err := os.Open(dir)
	for err == nil {
		if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			return file, nil
		} else if errors.Is(err, syscall.EWOULDBLOCK) {
			err = For(ctx, 50*time.Millisecond)
		}
	}
	file.Close()
	return nil, err
}
