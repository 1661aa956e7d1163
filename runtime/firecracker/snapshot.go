package firecracker

import (
	"context"
	"fmt"
	"io"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"torpor/overlay"
	"torpor/runtime/vmm"
)

// maxState is the most that Firecracker itself would load.
const maxState = 10 << 20

func (p *process) Load(ctx context.Context, m vmm.Machine, state []byte, hot []overlay.Extent) error {
	if err := checkHugePages(m); err != nil {
		return err
	}
	p.console.SendTo(m.Console)
	if _, err := p.state.WriteAt(state, 0); err != nil {
		return err
	}
	load := func(backend, path string) error {
		_, err := p.api.LoadSnapshot(ctx, &models.SnapshotLoadParams{
			SnapshotPath:        new(statePath),
			MemBackend:          &models.MemoryBackend{BackendType: &backend, BackendPath: &path},
			EnableDiffSnapshots: tracksDirtyPages(m),
		})
		return err
	}
	return p.converse(ctx, func() error { return p.loadMemory(m, hot, load) })
}

// Save has Firecracker merge the pages written since the last Save into the memory file. It
// does that in place only because the file is exactly the size of the guest's memory.
func (p *process) Save(ctx context.Context) (state []byte, err error) {
	err = p.finish(ctx, func() error {
		kind := models.SnapshotCreateParamsSnapshotTypeDiff
		if p.diffLost {
			kind = models.SnapshotCreateParamsSnapshotTypeFull
		}
		// A merge that fails late has already cleared the record of dirty pages.
		_, err := p.api.CreateSnapshot(ctx, &models.SnapshotCreateParams{
			SnapshotType: kind, SnapshotPath: new(statePath), MemFilePath: new(memoryPath),
		})
		if p.diffLost = err != nil; err != nil {
			return err
		}
		if state, err = io.ReadAll(io.NewSectionReader(p.state, 0, maxState+1)); err == nil && len(state) > maxState {
			return fmt.Errorf("the device state is over %d bytes", maxState)
		}
		return err
	})
	return state, err
}
