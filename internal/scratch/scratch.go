// Package scratch has the folders that compilers work in. The process that uses
// one holds a lock on it, so any other can tell that it was left by a kill.
package scratch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// prefix names this boot of this machine. Another that shares the folder may not see our locks.
var prefix = sync.OnceValue(func() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("gpuhost-compile-%.8s-", boot)
})

var (
	sweptOnce sync.Once

	mu   sync.Mutex // guards open; Abandon keeps it for good
	open = map[string]bool{}
)

// With calls work with the absolute path of a new folder in $TMPDIR, which it then removes.
func With(work func(dir string) error) error {
	sweptOnce.Do(func() { Sweep(os.TempDir()) })
	folder, err := create()
	if err != nil {
		return blameTempDir(err)
	}
	dir := folder.Name()
	defer func() {
		remove(dir)
		_ = folder.Close() // Nothing was written through it.
		mu.Lock()
		defer mu.Unlock()
		delete(open, dir)
	}()
	err = work(dir)
	if failure, ok := errors.AsType[*fs.PathError](err); ok && strings.HasPrefix(failure.Path, dir) {
		return blameTempDir(err)
	}
	return err
}

func blameTempDir(err error) error {
	return fmt.Errorf("compiling needs a folder that it can write to; set TMPDIR to one: %w", err)
}

// create returns a new folder, open and locked.
func create() (*os.File, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	mu.Lock()
	defer mu.Unlock()
	for tries := 1; ; tries++ {
		dir, err := os.MkdirTemp(parent, prefix())
		if err != nil {
			return nil, err
		}
		folder, err := lock(dir)
		if err == nil {
			open[dir] = true
			return folder, nil
		}
		_ = os.Remove(dir)
		// Until it is locked, another process's Sweep can take it.
		if swept := errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK); !swept || tries == 10 {
			return nil, err
		}
	}
}

// lock opens and locks a folder.
func lock(dir string) (*os.File, error) {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	err = os.NewSyscallError("flock", unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB))
	if err == nil {
		_, err = os.Lstat(dir) // The lock's last holder may have removed it.
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, nil
}

// remove tries for a moment, as a compiler that is being killed can still add a file.
func remove(dir string) {
	for tries := 0; errors.Is(os.RemoveAll(dir), unix.ENOTEMPTY) && tries < 20; tries++ {
		time.Sleep(5 * time.Millisecond)
	}
}

// Sweep removes the folders that this user's dead processes have left in one that served as $TMPDIR.
func Sweep(parent string) {
	parent = cmp.Or(parent, "/tmp")
	entries, _ := os.ReadDir(parent) // With no folder there is nothing to remove.
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), prefix()) {
			continue
		}
		info, err := e.Info()
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		if folder, err := lock(filepath.Join(parent, e.Name())); err == nil {
			remove(folder.Name())
			_ = folder.Close()
		}
	}
}

// Abandon is for a process that is about to exit. It removes the folders that are
// in use, and With does not return from then on.
func Abandon() {
	mu.Lock()
	for dir := range open {
		remove(dir)
	}
}
