package runtime

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestBackgroundWorkYieldsToWakesButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		traffic := newTraffic()
		traffic.busyAt = 1
		wait := func(want time.Duration) {
			t.Helper()
			began := time.Now()
			traffic.awaitLull(t.Context())
			if got := time.Since(began); got != want {
				t.Errorf("waited %v, want %v", got, want)
			}
		}
		wait(0)
		first, second := traffic.begin(), traffic.begin()
		first()
		first()
		wait(longestYield)
		time.AfterFunc(time.Millisecond, second)
		wait(time.Millisecond)
		wait(0)
	})
}

func TestTheVerdictOnKVMIsRemembered(t *testing.T) {
	path, broken := filepath.Join(t.TempDir(), "kvm"), errors.New("broken")
	ask := func(ctx context.Context, subject string, outcome error, wantTrial, wantFailure bool) {
		t.Helper()
		tried := false
		err := remember(ctx, path, subject, func() error { tried = true; return outcome })
		if tried != wantTrial || (err != nil) != wantFailure {
			t.Errorf("tried: %t, error: %v", tried, err)
		}
	}
	ask(t.Context(), "a\n", nil, true, false)
	ask(t.Context(), "a\n", broken, false, false)

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	ask(interrupted, "b\n", broken, true, true)
	ask(t.Context(), "b\n", broken, true, true)
	ask(t.Context(), "b\n", nil, false, true)

	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-failureMemory)); err != nil {
		t.Fatal(err)
	}
	ask(t.Context(), "b\n", nil, true, false)
}
