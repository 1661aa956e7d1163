package jail

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// This range is above those that distributions give to people and to containers.
	firstUID = 0x7000_0000
	uidCount = 1 << 20
	// A server holds a uid by locking the byte at that offset, so a killed one holds none.
	uidLocks = "/run/torpor/uids.lock"
)

// Users lends user ids that no other VMM on the machine has, whichever server runs it.
type Users struct {
	locks *os.File

	mu   sync.Mutex
	next int
	held map[int]bool // locks through one descriptor do not exclude each other
}

// OpenUsers joins the machine's servers in sharing out user ids.
func OpenUsers() (*Users, error) {
	if err := os.MkdirAll(filepath.Dir(uidLocks), 0o755); err != nil {
		return nil, err
	}
	locks, err := os.OpenFile(uidLocks, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return &Users{locks: locks, next: rand.IntN(uidCount), held: map[int]bool{}}, nil
}

// Take returns a free id. Ids are used in rotation, so one is not soon used again.
func (u *Users) Take() (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for range uidCount {
		uid := firstUID + u.next
		u.next = (u.next + 1) % uidCount
		if u.held[uid] {
			continue
		}
		if err := u.lock(uid, unix.F_WRLCK); errors.Is(err, unix.EAGAIN) {
			continue
		} else if err != nil {
			return 0, fmt.Errorf("lock %s: %w", uidLocks, err)
		}
		u.held[uid] = true
		return uid, nil
	}
	return 0, errors.New("every user id for VMMs is taken")
}

// Release gives an id back, once nothing runs as it.
func (u *Users) Release(uid int) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.held, uid)
	return u.lock(uid, unix.F_UNLCK)
}

// Close releases every id.
func (u *Users) Close() error { return u.locks.Close() }

func (u *Users) lock(uid int, kind int16) error {
	return unix.FcntlFlock(u.locks.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: int64(uid), Len: 1})
}
