package kernel

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// pruneAfter spares what another process has just made and is about to hold.
const pruneAfter = 24 * time.Hour

// held has each initramfs that this process has loaded, open and with a shared lock until it
// exits. That keeps the file, and the kernel beside it, from being pruned.
var held sync.Map

// hold fails with fs.ErrNotExist if the file is not there, or has just been pruned.
func hold(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_SH); err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		file.Close()
		return err
	}
	if earlier, ok := held.Swap(path, file); ok {
		earlier.(*os.File).Close()
	}
	return nil
}

// prune deletes each initramfs that no process holds, and the former kernels that are left with
// none. What it cannot delete waits for the next time.
func prune() {
	dirs := kernelDirs()
	for i, dir := range dirs {
		archives, _ := filepath.Glob(filepath.Join(dir, initrdPrefix+"*"))
		used := i == len(dirs)-1
		for _, path := range archives {
			used = !removeUnused(path) || used
		}
		if !used {
			os.RemoveAll(dir)
		}
	}
}

func removeUnused(path string) (gone bool) {
	file, err := os.Open(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	info, err := file.Stat()
	return err == nil && time.Since(info.ModTime()) > pruneAfter &&
		unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && os.Remove(path) == nil
}
