// Package doctor finds out what a machine lacks for running a server, and how to fix it.
package doctor

import (
	"context"
	"fmt"
	"slices"
)

// Level says how much a finding matters.
type Level string

// The levels. Only Failed keeps a server from working.
const (
	OK      Level = "ok"
	Note    Level = "note"
	Warning Level = "warning"
	Failed  Level = "failed"
)

// Finding is the outcome of one check.
type Finding struct {
	Name   string `json:"name"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Examine runs every check. It may boot a guest, and measures the disk under dataDir.
func Examine(ctx context.Context, dataDir string) []Finding {
	return slices.Concat(
		[]Finding{checkRoot()},
		checkVMMs(ctx),
		[]Finding{checkRedis()},
		checkHost(),
		[]Finding{checkKernelCache()},
		checkDisk(ctx, dataDir),
	)
}

// Preflight returns the first reason why a server could not start. It leaves nothing behind.
func Preflight(ctx context.Context, vmm string, ownRedis bool) error {
	findings := []Finding{checkRoot(), checkChosenVMM(ctx, vmm)}
	if ownRedis {
		findings = append(findings, checkRedis())
	}
	for _, f := range append(findings, checkHost()...) {
		if f.Level == Failed {
			return fmt.Errorf("%s: %s", f.Detail, f.Fix)
		}
	}
	return nil
}
