package storage

import (
	"syscall"

	"torpor/app"
)

// Space is how full the fuller of the data disk and the volume disk is.
type Space struct {
	Free app.Size
	// Below Low, room is made. Below Floor, new work is refused, so that running apps can still sleep.
	Low, Floor app.Size
}

// Space measures the disks.
func (r *Root) Space() (Space, error) {
	var worst Space
	for i, dir := range []string{r.apps, r.volumes} {
		var fs syscall.Statfs_t
		if err := syscall.Statfs(dir, &fs); err != nil {
			return Space{}, err
		}
		total := app.Size(fs.Blocks) * app.Size(fs.Bsize)
		s := Space{Free: app.Size(fs.Bavail) * app.Size(fs.Bsize), Low: min(total/10, 5*app.GiB), Floor: min(total/20, app.GiB)}
		if i == 0 || s.Free-s.Low < worst.Free-worst.Low {
			worst = s
		}
	}
	return worst, nil
}
