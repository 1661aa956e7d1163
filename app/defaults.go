package app

import (
	"cmp"
	"net/http"
	"time"
)

// Dir is where a template's files are in the guest.
const Dir = "/app"

// PreviewTTL is how long a preview lasts without a deploy or a visit, unless told otherwise.
const PreviewTTL = Duration(7 * 24 * time.Hour)

// ApplyDefaults fills in what is not set, and rounds sizes up to what a VM can be given.
func (c *Config) ApplyDefaults() {
	c.Port = cmp.Or(c.Port, 8080)
	c.CPUs = cmp.Or(c.CPUs, 1)
	c.Workdir = cmp.Or(c.Workdir, Dir)
	c.Memory = wholePages(cmp.Or(c.Memory, 256*MiB))
	c.BuildMemory = wholePages(cmp.Or(c.BuildMemory, 2*GiB))
	c.Disk = wholePages(cmp.Or(c.Disk, 4*GiB))
	c.Health.Timeout = cmp.Or(c.Health.Timeout, Duration(2*time.Minute))
	c.Checkpoints.Every = cmp.Or(c.Checkpoints.Every, Duration(time.Hour))
	c.Checkpoints.Keep = cmp.Or(c.Checkpoints.Keep, 24)
	c.Idle.Pause = cmp.Or(c.Idle.Pause, Duration(30*time.Second))
	c.Idle.Hibernate = cmp.Or(c.Idle.Hibernate, notBefore(5*time.Minute, c.Idle.Pause))
	c.Idle.Archive = cmp.Or(c.Idle.Archive, notBefore(24*time.Hour, c.Idle.Hibernate))
	defaultVolumes(c.Volumes)
	for i := range c.Services {
		s := &c.Services[i]
		defaultVolumes(s.Volumes)
		if s.File() == RootFile {
			s.Workdir = cmp.Or(s.Workdir, c.Workdir)
		}
		s.Workdir = cmp.Or(s.Workdir, "/")
	}
	for i := range c.Answers {
		c.Answers[i].Status = cmp.Or(c.Answers[i].Status, http.StatusOK)
	}
}

// notBefore keeps a default from overtaking a longer wait that was set for the step before.
func notBefore(usual time.Duration, previous Duration) Duration {
	if previous == Never {
		return Duration(usual)
	}
	return max(Duration(usual), previous)
}

func defaultVolumes(volumes []Volume) {
	for i := range volumes {
		volumes[i].Size = wholePages(cmp.Or(volumes[i].Size, 10*GiB))
	}
}

// wholePages rounds up to huge pages.
func wholePages(s Size) Size { return (s + 2*MiB - 1) &^ (2*MiB - 1) }
