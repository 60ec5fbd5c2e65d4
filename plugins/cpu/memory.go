package cpu

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// memory is what the queues need of an allocation or a registration.
type memory interface{ bytes() []byte }

func bytesOf(r driver.Range) []byte { return r.Memory.(memory).bytes()[r.Offset:][:r.Size] }

// pages is a mapping that belongs to someone else.
type pages []byte

func (p pages) bytes() []byte { return p }

func (p pages) Info() driver.MemoryInfo {
	return driver.MemoryInfo{Address: addressOf(p), Bytes: p}
}

// registration is memory of the host. A processor needs nothing to use it.
type registration struct{ pages }

func (d *device) Register(mapping []byte, opts driver.ImportOptions) (driver.Memory, error) {
	if !opts.Own {
		return &registration{mapping}, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free -= int64(len(mapping)) // It exists already, so it cannot be refused.
	return &inherited{mapping, d}, nil
}

func (*registration) Free() error { return nil }

// inherited is an allocation that an earlier process made.
type inherited struct {
	pages
	device *device
}

func (m *inherited) Free() error {
	m.device.release(int64(len(m.pages)))
	return nil
}

// allocation is a mapped memfd. Device and mapped memory are the same thing here.
type allocation struct {
	pages
	device *device
	file   *os.File // nil once exported, or if it never will be
}

func (d *device) Alloc(req driver.AllocRequest) (driver.Memory, error) {
	if err := d.reserve(req.Size); err != nil {
		return nil, err
	}
	file, mapping, err := mapNewFile(req.Size)
	if err != nil {
		d.release(req.Size)
		if errors.Is(err, unix.ENOMEM) {
			err = fmt.Errorf("%w: %w", driver.ErrOutOfMemory, err)
		}
		return nil, err
	}
	a := &allocation{pages: mapping, device: d, file: file}
	if req.Export == "" {
		a.closeFile()
	}
	return a, nil
}

// mapNewFile makes a memfd that nobody can resize, and maps it.
func mapNewFile(size int64) (*os.File, []byte, error) {
	file, err := newMemfd("gpuhost-cpu")
	if err != nil {
		return nil, nil, err
	}
	var mapping []byte
	if err = file.Truncate(size); err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		mapping, err = unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("mapping %d bytes: %w", size, err), file.Close())
	}
	return file, mapping, nil
}

func newMemfd(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (a *allocation) Info() driver.MemoryInfo {
	info := a.pages.Info()
	info.Zeroed = true
	return info
}

func (a *allocation) Export() (driver.Handle, error) {
	file, size := a.file, int64(len(a.pages))
	a.file = nil
	return driver.Handle{
		File:           file,
		Kind:           driver.HostPages,
		AllocationSize: size,
		Size:           size,
		Mappable:       true,
		API:            "cpu",
		DeviceUUID:     deviceUUID,
	}, nil
}

func (a *allocation) Free() error {
	a.closeFile()
	if err := unix.Munmap(a.pages); err != nil {
		return os.NewSyscallError("munmap", err)
	}
	a.device.release(int64(len(a.pages)))
	return nil
}

func (a *allocation) closeFile() {
	if a.file != nil {
		_ = a.file.Close() // a memfd has nothing to write back
		a.file = nil
	}
}

// reserve refuses what the machine cannot hold. Linux would grant it, as a
// memfd takes pages only when they are touched, and kill a process later.
func (d *device) reserve(size int64) error {
	available, err := thisMachine.availableMemory()
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if room := min(d.free, available); size > room {
		return fmt.Errorf("%w: %d bytes were asked for, and the machine has %d left", driver.ErrOutOfMemory, size, room)
	}
	d.free -= size
	return nil
}

func (d *device) release(size int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free += size
}

func (d *device) FreeMemory() (int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return max(d.free, 0), nil
}
