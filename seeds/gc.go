package seeds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"torpor/internal/wait"
)

// Report is the outcome of Verify or GC.
type Report struct {
	Refs      int   `json:"refs"`
	Manifests int   `json:"manifests"` // checked, or kept
	Packs     int   `json:"packs"`
	Bytes     int64 `json:"bytes"`

	Deleted    int      `json:"deleted"` // objects
	FreedBytes int64    `json:"freed_bytes"`
	Problems   []string `json:"problems,omitempty"`
}

const gcInterval = time.Hour

var errOvertaken = errors.New("another gc finished first")

// GC deletes the manifests and packs that no ref reaches and that nobody has written or held within the
// grace period. It deletes nothing unless it could read every listing and root. docs/store.md says why it is safe.
func (s *Store) GC(ctx context.Context) (Report, error) {
	for {
		report, err := s.collect(ctx)
		if !errors.Is(err, errOvertaken) {
			return report, err
		}
	}
}

// RunGC collects about once an hour until ctx ends, unless another node has done so.
func (s *Store) RunGC(ctx context.Context) {
	for wait.For(ctx, gcInterval/12+rand.N(gcInterval/6)) == nil && s.life.Err() == nil {
		if l, _, err := s.readLedger(ctx); err == nil && time.Since(l.Collected) < gcInterval {
			continue
		}
		if report, err := s.GC(ctx); err != nil && ctx.Err() == nil {
			s.config.Log.Warn("the store's gc failed", "error", err)
		} else if report.Deleted > 0 {
			s.config.Log.Info("collected the store's garbage", "objects", report.Deleted, "bytes", report.FreedBytes)
		}
	}
}

func (s *Store) collect(ctx context.Context) (Report, error) {
	report, dead, err := s.condemn(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("gc deleted nothing: %w", err)
	}
	if len(dead) == 0 {
		return report, nil
	}
	err = inParallel(ctx, dead, func(ctx context.Context, o object) error {
		_, key, _ := strings.Cut(o.name, "/")
		s.cache.forget(key)
		s.manifests.remove(ID(key))
		return s.remove(ctx, o.name)
	})
	if err != nil {
		return report, err // they stay doomed, and the next gc deletes them
	}
	for _, o := range dead {
		report.Deleted++
		report.FreedBytes += o.size
	}
	return report, s.updateLedger(ctx, func(l *ledger) error {
		for _, o := range dead {
			delete(l.Doomed, o.name)
		}
		return nil
	})
}

// condemn decides what is garbage, and records that in the ledger.
func (s *Store) condemn(ctx context.Context) (report Report, dead []object, err error) {
	cutoff := wallClock().Add(-s.config.Grace)
	before, _, err := s.readLedger(ctx)
	if err != nil {
		return report, nil, err
	}
	stored, err := s.listData(ctx)
	if err != nil {
		return report, nil, err
	}
	refs, roots, err := s.roots(ctx, func(err error) error { return err })
	if err != nil {
		return report, nil, err
	}
	live := marks{}
	if err := s.mark(ctx, live, roots, false); err != nil {
		return report, nil, err
	}
	var recent []string
	for _, o := range stored {
		if o.modified.After(cutoff) && !before.Doomed[o.name] {
			recent = append(recent, o.name)
		}
	}
	if err := s.mark(ctx, live, recent, true); err != nil {
		return report, nil, err
	}
	err = s.updateLedger(ctx, func(l *ledger) error {
		if l.Epoch != before.Epoch { // it may have dropped pins that this gc has to see
			return errOvertaken
		}
		maps.DeleteFunc(l.Pins, func(_ string, at time.Time) bool { return !at.After(cutoff) })
		held := slices.AppendSeq(s.holds.inUse(), maps.Keys(l.Pins))
		held = slices.DeleteFunc(held, func(name string) bool { return l.Doomed[name] })
		if err := s.mark(ctx, live, held, true); err != nil {
			return err
		}
		report, dead = Report{Refs: refs}, nil
		doomed := map[string]bool{}
		for _, o := range stored {
			if live[o.name] {
				report.count(o)
			} else {
				dead = append(dead, o)
			}
			if !live[o.name] || l.Doomed[o.name] { // the gc that doomed it may still be deleting
				doomed[o.name] = true
			}
		}
		l.Epoch, l.Collected, l.Doomed = l.Epoch+1, wallClock(), doomed
		return nil
	})
	return report, dead, err
}

func (r *Report) count(o object) {
	if strings.HasPrefix(o.name, packDir) {
		r.Packs++
	} else {
		r.Manifests++
	}
	r.Bytes += o.size
}

// listData lists manifests and packs, and leaves out anything that Torpor did not put there.
func (s *Store) listData(ctx context.Context) ([]object, error) {
	var all []object
	for dir, size := range map[string]int{manifestDir: len(digest{}), packDir: len(packID{})} {
		found, err := s.list(ctx, dir)
		if err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(found, func(o object) bool { return !isHex(o.name[len(dir):], size) })...)
	}
	return all, nil
}
