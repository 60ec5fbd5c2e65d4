package conn

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"syscall"

	"github.com/gpuhost/gpuhost/internal/locate"
)

const (
	// ownImage is the file that this program runs from, even if its name is now another's.
	ownImage = "/proc/self/exe"
	// copyFD is where a plugin that runs from a copy has that.
	copyFD = 5
)

// ownPath is where this program was when it started.
var ownPath, _ = os.Executable()

// verified returns the process, not yet started, of a plugin that is safe to run.
func verified(path, pinned string, args []string) (*child, error) {
	c := &child{cmd: &exec.Cmd{Args: append([]string{path}, args...)}, gone: make(chan struct{})}
	if isOwnImage(path) {
		c.cmd.Path = ownImage
		return c, checkPin(ownImage, path, pinned)
	}
	path, err := resolve(path, "an executable file", locate.IsExecutable)
	if err != nil {
		return nil, err
	}
	c.cmd.Path, c.cmd.Args[0] = path, path
	if pinned == "" {
		if err := checkWriters(path, path, filepath.Dir(path)); err != nil {
			return nil, fmt.Errorf("%w, or pin the plugin's SHA-256", err)
		}
		return c, nil
	}
	canChange := checkWriters(path, withFolders(path)...) != nil
	// A wrong file is refused before it takes any memory.
	if err := checkPin(path, path, pinned); err != nil || !canChange {
		return c, err
	}
	sealed, err := checkedCopy(path, pinned)
	if err != nil {
		return nil, err
	}
	c.inherit(copyFD, sealed)
	c.cmd.Path = fmt.Sprint("/proc/self/fd/", copyFD)
	return c, nil
}

// VerifyLibrary returns the real path of a shared library that a plugin can safely load.
func VerifyLibrary(path, pinned string) (string, error) {
	path, err := resolve(path, "a file", func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Mode().IsRegular()
	})
	if err == nil {
		err = checkWriters(path, path, filepath.Dir(path))
	}
	if err == nil {
		err = checkPin(path, path, pinned)
	}
	return path, err
}

func isOwnImage(path string) bool {
	named, err := os.Stat(path)
	own, ownErr := os.Stat(ownImage)
	return ownErr == nil && (path == ownPath || (err == nil && os.SameFile(named, own)))
}

func resolve(path, kind string, isOfKind func(string) bool) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", err
	}
	if !isOfKind(path) {
		return "", fmt.Errorf("%s is not %s", path, kind)
	}
	return path, nil
}

// withFolders lists an absolute path and all folders above it.
func withFolders(path string) []string {
	if path == "/" {
		return []string{path}
	}
	return append(withFolders(filepath.Dir(path)), path)
}

// checkWriters refuses a file if a stranger could change one of some places. The path has been
// resolved, so a symbolic link was put there since. It is not followed, and its mode refuses it.
func checkWriters(path string, places ...string) error {
	for _, p := range places {
		info, err := os.Lstat(p)
		if err != nil {
			return err
		}
		if owner := ownerOf(info); !trusted(owner) {
			return fmt.Errorf("refusing to run %s: %s belongs to user %d, who could change it; use chown", path, p, owner)
		}
		if othersCanWrite(info) {
			return fmt.Errorf("refusing to run %s: others can write to %s (mode %v); use chmod go-w", path, p, info.Mode())
		}
	}
	return nil
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// trusted reports whether a user can already change what this program does.
func trusted(uid int) bool {
	self, err := os.Stat(ownImage)
	return uid == 0 || uid == os.Geteuid() || (err == nil && uid == ownerOf(self))
}

func othersCanWrite(info fs.FileInfo) bool {
	mode := info.Mode()
	if mode.IsDir() && mode&fs.ModeSticky != 0 {
		return false // Nobody can replace another's file in it.
	}
	return mode&0o002 != 0 || (mode&0o020 != 0 && !hasPrivateGroup(info))
}

// hasPrivateGroup reports whether a file's group is its owner's own. Systems
// that give each user one set a umask of 002, so a fresh build is group-writable.
func hasPrivateGroup(info fs.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	owner, err := user.LookupId(fmt.Sprint(stat.Uid))
	if err != nil || owner.Gid != fmt.Sprint(stat.Gid) {
		return false
	}
	group, err := user.LookupGroupId(owner.Gid)
	return err == nil && group.Name == owner.Username
}
