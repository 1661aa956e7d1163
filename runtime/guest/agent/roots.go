package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

// roots is what is mounted.
type roots struct {
	// open has a descriptor in each mounted disk, and 0 for the others.
	open [maxDisks]atomic.Uintptr

	mu      sync.Mutex        // guards the rest, and is held while mounting
	dirs    map[string]string // the directory of each root; "" names the app's too
	volumes []wire.Volume
	// unowned are, for each root's directory, the new volumes that had no mount point to take an owner from.
	unowned map[string][]string
}

func newRoots() *roots {
	return &roots{dirs: map[string]string{}, unowned: map[string][]string{}}
}

func (r *roots) dir(name string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.dirLocked(name)
}

func (r *roots) dirLocked(name string) (string, error) {
	dir, ok := r.dirs[name]
	if !ok {
		return "", fmt.Errorf("no root named %q is mounted", name)
	}
	return dir, nil
}

// within runs do where / is the named root.
func (r *roots) within(name string, do func() error) error {
	dir, err := r.dir(name)
	if err != nil {
		return err
	}
	return chrooted(dir, do)
}

// chrooted runs do on a thread whose / is dir, so that links resolve as the app sees them.
// Goroutines that do starts are not on that thread. The umask there is 0.
func chrooted(dir string, do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked: the thread ends with the goroutine
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			unix.Umask(0)
			if err = errors.Join(unix.Chroot(dir), unix.Chdir("/")); err == nil {
				err = do()
			}
		}
		done <- err
	}()
	return <-done
}

func (r *roots) mount(layout wire.Layout) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := loadModules(""); err != nil {
		return err
	}
	var bare []string
	for _, root := range layout.Roots {
		dir, err := r.disk(root.Disk)
		if err != nil {
			return fmt.Errorf("mount the disk of %s: %w", root.Name, err)
		}
		if !slices.Contains(slices.Collect(maps.Values(r.dirs)), dir) {
			bare = append(bare, dir)
		}
		r.dirs[root.Name], r.dirs[""] = dir, cmp.Or(r.dirs[""], dir)
	}
	// A volume inside another must be mounted after it.
	for _, v := range slices.SortedStableFunc(slices.Values(layout.Volumes), func(a, b wire.Volume) int {
		return len(filepath.Clean(a.Path)) - len(filepath.Clean(b.Path))
	}) {
		if err := r.mountVolume(v); err != nil {
			return fmt.Errorf("mount the volume at %s: %w", v.Path, err)
		}
	}
	for _, dir := range bare {
		if err := furnish(dir); err != nil {
			return err
		}
	}
	return nil
}

// furnish gives a root what a container has. Only missing mount points are written to its disk.
func furnish(root string) error {
	var mounts []bind
	for _, path := range []string{"/proc", "/sys", "/dev", sharedDir, hostsFile, hostnameFile, resolverFile} {
		mounts = append(mounts, bind{path, path})
	}
	return bindInto(root, mounts, func() error {
		if err := os.Mkdir("/tmp", 0o777|fs.ModeSticky); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}

// bind is a path of init's, and where it appears in a root.
type bind struct{ source, target string }

// bindInto makes the mounts, and then runs also, inside root.
func bindInto(root string, mounts []bind, also func() error) error {
	trees := make([]int, len(mounts))
	for i, m := range mounts {
		tree, err := unix.OpenTree(unix.AT_FDCWD, m.source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err != nil {
			return fmt.Errorf("open %s: %w", m.source, err)
		}
		defer unix.Close(tree)
		trees[i] = tree
	}
	return chrooted(root, func() error {
		for i, m := range mounts {
			if err := attach(trees[i], m.target); err != nil {
				return fmt.Errorf("mount %s: %w", m.target, err)
			}
		}
		return also()
	})
}

func attach(tree int, target string) error {
	var source unix.Stat_t
	if err := unix.Fstat(tree, &source); err != nil {
		return err
	}
	if source.Mode&unix.S_IFMT == unix.S_IFDIR {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
		return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if err := unix.Mknod(target, unix.S_IFREG|0o644, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	// A link is covered, not followed: images link resolv.conf to files that only systemd makes.
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
