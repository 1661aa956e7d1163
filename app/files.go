package app

import "slices"

// The names of an app's files, in its directory and in manifests.
const (
	MemoryFile = "memory"
	RootFile   = "root"
)

// File is the name of the volume's disk.
func (v Volume) File() string { return "volume-" + v.Name }

// File is the name of the disk that is the service's root.
func (s Service) File() string {
	if s.Image == "" && len(s.Packages) == 0 {
		return RootFile
	}
	return "service-" + s.Name
}

// RootFiles names the disks that a deploy replaces: the app's root, then the services' own.
func (c *Config) RootFiles() []string {
	names := []string{RootFile}
	for _, s := range c.Services {
		if s.File() != RootFile {
			names = append(names, s.File())
		}
	}
	return names
}

// AllVolumes lists the volumes of the app and its services, each name once.
func (c *Config) AllVolumes() []Volume {
	all := slices.Clone(c.Volumes)
	for _, s := range c.Services {
		for _, v := range s.Volumes {
			if !slices.ContainsFunc(all, func(o Volume) bool { return o.Name == v.Name }) {
				all = append(all, v)
			}
		}
	}
	return all
}

// MaxDiskSize bounds a root disk or a volume.
const MaxDiskSize = 4096 * GiB
