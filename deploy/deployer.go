// Package deploy turns templates into releases: it makes root disks, runs build steps, bakes
// seeds, and switches apps and previews to them.
package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"torpor/app"
	"torpor/hibernate"
	"torpor/seeds"
	"torpor/state"
)

// Config is what a Deployer works with. Dir holds only what can be made or uploaded again.
type Config struct {
	Dir, Node string
	Manager   *hibernate.Manager
	Store     *seeds.Store
	Catalog   *state.Catalog
	Key       app.Key
	Log       *slog.Logger
}

// Deployer deploys to one node.
type Deployer struct {
	Config
	blobs
	turns turns

	// Background work lasts until Close.
	ctx  context.Context
	stop context.CancelFunc
	// mu guards rebaking, and orders the start of background work before Close's wait for it.
	mu       sync.Mutex
	work     sync.WaitGroup
	rebaking map[string]bool // by generation
}

// New clears away what a killed server left of its deploys.
func New(config Config) (*Deployer, error) {
	d := &Deployer{Config: config, blobs: blobs{dir: filepath.Join(config.Dir, "blobs"), needDisk: config.Manager.NeedDisk}, rebaking: map[string]bool{}}
	if d.Log == nil {
		d.Log = slog.Default()
	}
	if err := errors.Join(os.RemoveAll(d.tempDir()), os.MkdirAll(d.tempDir(), 0o700), os.MkdirAll(d.listingDir(), 0o700)); err != nil {
		return nil, err
	}
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.Manager.OnStaleSeed(d.rebakeLater)
	d.Catalog.Watch(func(old, new *app.Record) {
		if new == nil && !old.Removed.IsZero() {
			d.background(func(ctx context.Context) { d.dropTemplate(ctx, old) })
		}
	})
	d.background(d.sweepHourly)
	return d, nil
}

// Close ends the background work. Deploys end with their contexts.
func (d *Deployer) Close() {
	d.mu.Lock()
	d.stop()
	d.mu.Unlock()
	d.work.Wait()
}

func (d *Deployer) background(job func(context.Context)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() == nil {
		d.work.Go(func() { job(d.ctx) })
	}
}

func (d *Deployer) tempDir() string    { return filepath.Join(d.Dir, "tmp") }
func (d *Deployer) listingDir() string { return filepath.Join(d.Dir, "listings-1") }

func invalid(format string, args ...any) error {
	return app.Mark(app.ErrInvalid, fmt.Errorf(format, args...))
}

// output is a deploy's progress, which guests' streams write to as well.
type output struct {
	mu sync.Mutex
	w  io.Writer
}

func newOutput(w io.Writer) *output {
	if w == nil {
		w = io.Discard
	}
	return &output{w: w}
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.w.Write(p)
}

func (o *output) say(format string, args ...any) { fmt.Fprintf(o, format+"\n", args...) }
