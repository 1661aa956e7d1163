package e2e

import (
	"os"
	"slices"
	"strconv"
	"testing"

	"torpor/internal/check"
	"torpor/internal/s3test"
)

// soakSetting reads TORPOR_SOAK_name, which `make soak` sets.
func soakSetting(t *testing.T, name string, short int) int {
	t.Helper()
	text := os.Getenv("TORPOR_SOAK_" + name)
	if text == "" {
		return short
	}
	n, err := strconv.Atoi(text)
	check.OK(t, err)
	return n
}

func TestFaultsLoseNoRecordAndDoubleNone(t *testing.T) {
	t.Parallel()
	seed, rounds := uint64(soakSetting(t, "SEED", 1)), soakSetting(t, "FAULTS", 9)
	t.Logf("to replay: make soak SEED=%d FAULTS=%d WAKES=0", seed, rounds)
	onS3 := rounds / 3
	t.Run("directory", func(t *testing.T) {
		t.Parallel()
		newFaultRig(t, seed, rounds-onS3, nil).run(rounds-onS3, localFaults())
	})
	t.Run("s3", func(t *testing.T) {
		t.Parallel()
		kinds := storeFaults()
		if onS3 > len(kinds) {
			kinds = slices.Concat(kinds, localFaults())
		}
		newFaultRig(t, seed+1, onS3, s3test.Shared(t).Proxy(t)).run(onS3, kinds)
	})
}
