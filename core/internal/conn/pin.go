package conn

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/internal/shm"
)

// maxPinned limits a file that is read for its hash, as anybody may have put it there.
const maxPinned = 4 << 30

// checkPin compares a file with a hash, if there is one. The user knows the file by a name.
func checkPin(file, name, pinned string) error {
	if pinned == "" {
		return nil
	}
	return readPinned(file, name, pinned, io.Discard)
}

// readPinned also writes the bytes that it hashes.
func readPinned(file, name, pinned string, to io.Writer) error {
	f, err := os.OpenFile(file, os.O_RDONLY|unix.O_NONBLOCK, 0) // It may have become a pipe.
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() > maxPinned {
		return fmt.Errorf("refusing to run %s: it is no regular file of up to %d bytes", name, maxPinned)
	}
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(hash, to), io.LimitReader(f, info.Size())); err != nil {
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(sum, pinned) {
		return fmt.Errorf("refusing to run %s: its SHA-256 is %s, not the pinned %s", name, sum, pinned)
	}
	return nil
}

// checkedCopy returns an executable memfd that has the pinned bytes for good,
// whatever becomes of the file.
func checkedCopy(path, pinned string) (*os.File, error) {
	if err := unix.Access(path, unix.X_OK); err != nil { // The copy must not get around a noexec mount.
		return nil, fmt.Errorf("refusing to run %s: %w", path, err)
	}
	const name, flags = "gpuhost-plugin", unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(name, flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // Before Linux 6.3 there is no such flag, and no need for it.
		fd, err = unix.MemfdCreate(name, flags)
	}
	if err != nil {
		return nil, fmt.Errorf("others can change %s, so it must run from a copy in memory: memfd_create: %w", path, err)
	}
	sealed := os.NewFile(uintptr(fd), name)
	defer sealed.Close()
	if err := readPinned(path, path, pinned, sealed); err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
		return nil, os.NewSyscallError("sealing the plugin's copy", err)
	}
	return shm.ReopenReadOnly(sealed) // A file that is open for writing may not run.
}
