package hibernate

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// An app's log is two files of at most logFileLimit; the older is dropped for a new one.
const (
	logFileLimit = 4 << 20
	olderLog     = ".1"
	// followerLag is how many writes a follower may be behind before it is let go.
	followerLag = 1024
)

func (m *Manager) logPath(id string) string { return filepath.Join(m.Dir, "logs", id+".log") }

// appLog holds no file open, so that a sleeping app costs no descriptor.
type appLog struct {
	path      string
	mu        sync.Mutex // guards the files and followers
	followers map[chan []byte]bool
}

// Write never fails: a full disk must not stall an app through its log.
func (l *appLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := os.Stat(l.path); err == nil && info.Size()+int64(len(p)) > logFileLimit {
		_ = os.Rename(l.path, l.path+olderLog)
	}
	if f, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		_, _ = f.Write(p)
		f.Close()
	}
	for follower := range l.followers {
		select {
		case follower <- bytes.Clone(p):
		default:
			delete(l.followers, follower)
			close(follower)
		}
	}
	return len(p), nil
}

// read returns the log so far. If follower is not nil, it gets all that comes after.
func (l *appLog) read(follower chan []byte) (all []byte, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, path := range []string{l.path + olderLog, l.path} {
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		all = append(all, data...)
	}
	if follower != nil {
		if l.followers == nil {
			l.followers = map[chan []byte]bool{}
		}
		l.followers[follower] = true
	}
	return all, nil
}

func (l *appLog) unfollow(follower chan []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.followers, follower)
}

// lastLines returns the last n lines of text, or all of it if n is 0.
func lastLines(text []byte, n int) []byte {
	start := max(len(text)-1, 0)
	for range n {
		if start = bytes.LastIndexByte(text[:start], '\n'); start < 0 {
			return text
		}
	}
	if n == 0 {
		return text
	}
	return text[start+1:]
}

// Logs writes an app's last lines, or with tail 0 all that are kept. It wakes nothing.
func (m *Manager) Logs(ctx context.Context, id string, tail int, follow bool, w io.Writer) error {
	if _, err := m.mine(id); err != nil {
		return err
	}
	ctx, cancel := m.within(ctx)
	defer cancel()
	e := m.entry(id)
	if inst := e.vm.Load(); inst != nil {
		inst.logs.catchUp(ctx)
	}
	var follower chan []byte
	if follow {
		follower = make(chan []byte, followerLag)
		defer e.log.unfollow(follower)
	}
	text, err := e.log.read(follower)
	if err != nil {
		return err
	}
	for text, more := lastLines(text, tail), true; more; {
		if _, err := w.Write(text); err != nil || !follow {
			return err
		}
		select {
		case text, more = <-follower:
		case <-ctx.Done():
			return nil
		}
	}
	return errors.New("the app logs faster than this connection reads")
}
